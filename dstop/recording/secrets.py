"""Recognising tokens, passwords and credentials, by the name that they are given or by their shape."""

import re
from collections.abc import Iterator, Sequence

MASK = "***"

# "--hub_token" and "API_KEY" name secrets; "--max_tokens", "--tokenizer" and "--key_dim" do not.
_SECRET_WORD = (
    r"(?:(?:secret|passw(?:or)?d|passphrase|credential|(?:api|access|private|auth|account)[_.-]?key)[\w.-]{0,40}"
    r"|token|authorization|cookie|signature|webhook(?:[_-]url)?|(?<![a-z0-9])(?:key|pass|pwd|pw|auth|sig|dsn|pat))"
)
_SECRET_NAME = re.compile(_SECRET_WORD + r"\Z", re.IGNORECASE)
_VALUE = r"""(?P<value>\\?"[^"]*"?|'[^']*'?|(?:(?:Bearer|Basic|Token)\s+)?(?:(?!&[\w-]{1,40}=)\S)+)"""
_LABELLED = tuple(
    re.compile(label + value, re.IGNORECASE)
    for label, value in (
        (_SECRET_WORD + r"""\\?["']?\s{0,8}(?:=>?|:|\bis\b:?)\s{0,80}""", _VALUE),
        (r"(?<![\w-])-[\w.-]{0,60}?" + _SECRET_WORD + r"""(?:\s{1,8}|["'],\s?)(?!["']?--)""", _VALUE),
        (r"\bBearer\s+", r"(?P<value>[\w.~+/=-]{8,})"),
        (r"(?<![\w-])(?:-u|--user)[ =]", r"(?P<value>[^\s:/]{1,64}:(?!/)\S+)"),
        (r"://", r"(?P<value>[^\s/:]{0,64}:(?!\d+/)\S{1,256}|[^\s/]{1,512})(?=@)"),
        (r"(?:hooks\.slack\.com/|discord(?:app)?\.com/api/webhooks/|api\.telegram\.org/bot)", r"(?P<value>[\w/:-]+)"),
    )
)
_SHAPED = re.compile(
    r"(?<![A-Za-z0-9])(?:"
    r"(?:hf|gh[pousr]|npm)_[A-Za-z0-9]{16,}"
    r"|(?:github_pat_|glpat-|sk-|xox[a-z]-|pypi-|wandb_v1_|AIza|ya29\.)[\w-]{20,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}"
    r"|eyJ[\w-]{16,}[\w.=-]*"  # a JSON Web Token
    r"|(?<![/-])[0-9a-f]{40}(?![\w/])"  # a Weights & Biases key
    r")"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*"
    r"|\A[A-Za-z0-9+/]{64,76}\Z"  # a line of such a key
)
_HARMLESS = {"", "true", "false", "none", "null", MASK}


def is_secret(name: str, value: str) -> bool:
    return _SECRET_NAME.search(name[-80:]) is not None and value.lower() not in _HARMLESS


def mask(text: str) -> str:
    for pattern in _LABELLED:
        text = pattern.sub(_mask_value, text)
    return _SHAPED.sub(MASK, text)


def _mask_value(match: re.Match[str]) -> str:
    if match["value"].rstrip(",)}").lower() in _HARMLESS:
        return match[0]
    return match.string[match.start() : match.start("value")] + MASK


def mask_arguments(command: Sequence[str]) -> list[str]:
    """Mask what only the bounds between a command's words give away, as in `--password "two words"`."""
    masked = []
    for before, word in zip(("", *command), command, strict=False):
        name, _, value = word.partition("=")
        is_flags_value = before.startswith("-") and "=" not in before and not word.startswith("--")
        if is_flags_value and (is_secret(before, word) or (before in ("-u", "--user") and ":" in word)):
            masked.append(MASK)
        else:
            masked.append(f"{name}={MASK}" if is_secret(name, value) else word)
    return masked


def secrets_in(command: Sequence[str]) -> Iterator[str]:
    """The values that are known for secrets, so that they can be masked where they turn up with no label."""
    for word, masked in zip(command, mask_arguments(command), strict=True):
        if masked != word:
            yield word.removeprefix(masked.removesuffix(MASK))
        for pattern in _LABELLED:
            for match in pattern.finditer(word):
                yield match["value"].strip("\"'").rpartition(":")[2]
