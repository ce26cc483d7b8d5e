"""Finding the losses among named figures, such as `acc=0.9, train_loss=0.41` or `loss: 0.41 - val_loss: 0.5`."""

import re
from typing import NamedTuple

from dstop.progress.dialects.base import NUMBER

_LOSS = re.compile(
    rf"loss(?P<suffix>[_/][a-z]{{1,12}})?(?:(?: \([a-z ]{{1,20}}\))? at [a-z]{{4,9}} \d{{1,12}}(?=:))?"
    rf"['\"’”]?(?: {{0,4}}[:=]| is| of)? {{0,8}}(?:tensor\(|\[)?['\"‘“]?"
    rf"(?P<value>{NUMBER})(?!(?<=nf)[a-z])"
)
_HELD_OUT = re.compile(r"(?<![a-z])(?:val|valid|validation|dev|eval|test)(?:[_/]\w{1,12})?[ _/.:]{0,3}$")
_WHOLE = re.compile(r"(?:^|[^\w/]|train(?:ing)?[_/]|total_|step_|avg_)$")
_RECORD = re.compile(r"(?<![a-z])(?:best|min)[ _](?:[a-z]{1,10}[ _])?$")  # the best so far, which starts at inf
_WHOLE_SUFFIXES = ("", "_step", "_epoch", "_train", "/train", "_total", "/total")
_NOT_LOSSES = ("_scale", "_weight", "_scaler", "_coef")


class Losses(NamedTuple):
    train: float | None = None
    held_out: float | None = None


def find_losses(text: str) -> Losses:
    """The whole loss wins over its parts, such as `box_loss`; otherwise the first does."""
    text = text.lower()
    whole = part = held_out = None
    for match in _LOSS.finditer(text):
        suffix, value = match["suffix"] or "", float(match["value"])
        before = text[max(match.start() - 24, 0) : match.start()]
        if suffix in _NOT_LOSSES or _RECORD.search(before):
            continue
        if _HELD_OUT.search(before) or _HELD_OUT.search(suffix):
            held_out = value if held_out is None else held_out
        elif whole is None and suffix in _WHOLE_SUFFIXES and _WHOLE.search(before):
            whole = value
        elif part is None:
            part = value
    return Losses(part if whole is None else whole, held_out)
