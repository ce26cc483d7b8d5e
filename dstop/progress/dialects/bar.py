"""The parts of a tqdm bar, which Lightning and Hugging Face draw too."""

import re

from msgspec import Struct

from dstop.progress.dialects.base import CLOCK, seconds

_AMOUNT = r"\d{1,12}(?:\.\d{1,20})?[kMG]?"
_METER = re.compile(
    rf"(?<![\d.])(?P<step>{_AMOUNT})(?:/(?:(?P<total>{_AMOUNT})|\?)|[A-Za-z ]{{1,12}}) "
    rf"\[(?P<elapsed>{CLOCK})(?:<[\d:?]{{1,14}})?, {{1,8}}(?P<rate>\?|{_AMOUNT}) ?(?P<unit>[\w /]{{1,24}})"
    rf"(?P<postfix>(?:[^\[\]]|\[[^\[\]]{{0,80}}\]){{0,600}})(?:\]|$)"
)
_GAUGE = re.compile(r"(?<!\d)\d{1,3}% ?\|[^|]{0,600}\| ?$|\| {0,600}\| ?$")
_SCALES = {"k": 1e3, "M": 1e6, "G": 1e9}
_LONGEST_LABEL = 200


class Bar(Struct):
    label: str
    step: int
    total: int | None
    elapsed_s: float
    unit: str
    rate: int | None  # as printed: either per second or in seconds
    postfix: str
    before: str  # text that the bar was glued to
    after: str = ""


def find_bars(line: str) -> list[Bar]:
    """Every bar on the line: a wrapped pane, or a log that lost its carriage returns, has many."""
    if " [" not in line:
        return []
    bars: list[Bar] = []
    start = 0
    for meter in _METER.finditer(line):
        head = line[start : meter.start()]
        if gauge := _GAUGE.search(head):
            head = head[: gauge.start()]
        # Of a redraw that was cut off at the pane's edge, the gauge or the start of the meter remains.
        label = head.rpartition("|")[2] if "%|" in head else head
        label = label[-_LONGEST_LABEL:].strip(" :")
        total = _amount(meter["total"]) if meter["total"] else None
        unit = meter["unit"].strip().removeprefix("s/").removesuffix("/s")
        before = "" if "%|" in head else head
        elapsed_s = seconds(meter["elapsed"])
        rate = None if meter["rate"] == "?" else _amount(meter["rate"])
        bars.append(Bar(label, _amount(meter["step"]), total, elapsed_s, unit, rate, meter["postfix"], before))
        start = meter.end()
    if bars:
        bars[-1].after = line[start:]
    return bars


def _amount(text: str) -> int:
    return round(float(text[:-1]) * _SCALES[text[-1]]) if text[-1] in _SCALES else int(float(text))
