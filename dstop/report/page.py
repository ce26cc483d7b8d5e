"""A report before it has a format. Its strings are raw: each renderer makes them safe for its own medium."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from dstop.analysis import Analysis
from dstop.records.finding import Severity

Tone = Severity | Literal["healthy"]
MARKS: dict[Tone, str] = {"critical": "✖", "warning": "⚠", "info": "●", "healthy": "✔"}


@dataclass(frozen=True)
class Statement:
    """A verdict or a finding."""

    tone: Tone
    text: str
    label: str | None = None
    evidence: Sequence[str] = ()
    advice: str | None = None

    def advice_parts(self) -> list[tuple[str, bool]]:
        """The advice in pieces, each with whether it is something to type, which stands in backticks."""
        parts = (self.advice or "").split("`")
        if len(parts) % 2 == 0:
            return [("`".join(parts), False)]
        return [(part, n % 2 == 1) for n, part in enumerate(parts) if part.strip()]


@dataclass(frozen=True)
class Fields:
    rows: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 0  # this many leading columns hold words, the rest figures


@dataclass(frozen=True)
class Verbatim:
    lines: Sequence[str]


@dataclass(frozen=True)
class Charts:
    """Left out of the formats that cannot draw."""

    analysis: Analysis


Block = Statement | Fields | Table | Verbatim | Charts


@dataclass(frozen=True)
class Section:
    title: str | None
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    sections: Sequence[Section]
