"""Making records safe to post: every text in them is cleaned, whatever its field."""

import os
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any, Literal, get_args, get_origin

import msgspec
from msgspec.structs import replace

from dstop import text
from dstop._ext.delta import without_numbers
from dstop.recording import secrets
from dstop.recording.format import LONGEST_LIST, LONGEST_TEXT
from dstop.recording.identity import Identity
from dstop.records import Record
from dstop.records.facts import Facts
from dstop.records.gpu import GpuSample
from dstop.records.notable import NOTABLE_WORDS
from dstop.records.progress import Plan, Progress
from dstop.records.sample import ProcessTable, Resources

SHORTEST_KNOWN_SECRET = 6  # a shorter one, such as "1", would be found in harmless places
MOST_TEXT_IN_A_RECORD = 100_000  # keeps its line within the reader's limit, even if all of it needs escaping
_OWN_WORDS = ("id", "cause", "role", "signal", "state", "soname")  # fields that hold only dstop's own vocabulary
_FREQUENT = frozenset((GpuSample, Progress, ProcessTable, Resources))  # as a rule, only their numbers change
_HARMLESS_REMEMBERED = 32


class Redactor:
    def __init__(self) -> None:
        self._identity = Identity()
        self._known_secrets: set[str] = set()
        self._clean = lru_cache(maxsize=64)(self._clean_text)  # names come again on every tick
        self._text_left = 0
        self._harmless: set[bytes] = set()  # lines that needed no change, without their numbers
        # A trainer that was started from the same shell has the same secrets, and may print them.
        self._learn_secrets(value for name, value in os.environ.items() if secrets.is_secret(name, value))

    def line(self, record: Record) -> bytes:
        """The redacted record as JSON."""
        if not _text_fields(type(record)):
            return msgspec.json.encode(record)
        if type(record) not in _FREQUENT:
            return msgspec.json.encode(self.redact(record))
        try:
            raw = msgspec.json.encode(record)
        except UnicodeEncodeError:
            return msgspec.json.encode(self.redact(record))
        texts = without_numbers(raw)
        if texts in self._harmless:
            return raw
        line = msgspec.json.encode(self.redact(record))
        if line == raw:
            if len(self._harmless) >= _HARMLESS_REMEMBERED:
                self._harmless.clear()
            self._harmless.add(texts)
        return line

    def redact(self, record: Record) -> Record:
        if isinstance(record, Facts):
            record = self._learn_from(record)
        elif isinstance(record, Plan):
            self._learn_secrets(value for name, value in record.flags.items() if secrets.is_secret(name, value))
        self._text_left = MOST_TEXT_IN_A_RECORD
        redacted: Record = self._walk(record)
        return redacted

    def _learn_from(self, facts: Facts) -> Facts:
        command = [word[: 2 * LONGEST_TEXT] for word in facts.job.command[:LONGEST_LIST]]
        self._identity.add_owner_of(facts.job.pid)
        self._identity.add_homes_in(facts.job.folder or "")
        pseudonym = self._identity.add_host(facts.host.name)
        self._learn_secrets(secrets.secrets_in(command))
        job = replace(facts.job, command=tuple(secrets.mask_arguments(command)))
        return replace(facts, job=job, host=replace(facts.host, name=pseudonym))

    def _learn_secrets(self, values: Iterable[str]) -> None:
        self._known_secrets.update(value for value in values if _is_worth_seeking(value))
        self._clean.cache_clear()
        self._harmless.clear()

    def _walk(self, value: Any) -> Any:
        if isinstance(value, str):
            cleaned = self._clean(value[: 2 * LONGEST_TEXT]) if self._text_left > 0 else "…"
            self._text_left -= len(cleaned)
            return cleaned
        if isinstance(value, tuple):
            return tuple(self._walk(item) for item in value[:LONGEST_LIST])
        if isinstance(value, dict):
            pairs = list(value.items())[:LONGEST_LIST]
            return {self._walk(name): self._walk_named(name, item) for name, item in pairs}
        if isinstance(value, msgspec.Struct) and (names := _text_fields(type(value))):
            return replace(value, **{name: self._walk(getattr(value, name)) for name in names})
        return value

    def _walk_named(self, name: Any, value: Any) -> Any:
        is_secret = isinstance(value, str) and secrets.is_secret(str(name), value)
        return secrets.MASK if is_secret else self._walk(value)

    def _clean_text(self, raw: str) -> str:
        # JSON cannot hold the surrogates that stand for bytes which were not UTF-8.
        cleaned = raw.encode(errors="replace").decode()
        for secret in sorted(self._known_secrets, key=len, reverse=True):
            cleaned = cleaned.replace(secret, secrets.MASK)
        return text.shorten(self._identity.replace(secrets.mask(cleaned)), LONGEST_TEXT)


def _is_worth_seeking(secret: str) -> bool:
    """A path, or a word that findings rest on as in `--sort_key memory`, is masked only where it is labelled."""
    return len(secret) >= SHORTEST_KNOWN_SECRET and not secret.startswith("/") and secret not in NOTABLE_WORDS


@cache
def _text_fields(kind: type[msgspec.Struct]) -> tuple[str, ...]:
    fields = msgspec.structs.fields(kind)
    return tuple(field.name for field in fields if field.name not in _OWN_WORDS and _holds_text(field.type))


def _holds_text(annotation: Any) -> bool:
    if get_origin(annotation) is Literal:
        return False
    if arguments := get_args(annotation):
        return any(map(_holds_text, arguments))
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        return bool(_text_fields(annotation))
    return annotation is str
