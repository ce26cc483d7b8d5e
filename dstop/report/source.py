"""What a report is made from: a file that has been read, or a watch that has ended."""

from dataclasses import dataclass

from dstop.analysis import Analysis


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    analysis: Analysis
    skipped: tuple[str, ...] = ()  # what could not be read, in words
    cut_short: bool = False  # a recording that its writer has not closed
