"""A file that has been read."""

from dataclasses import dataclass

from dstop.analysis import Analysis


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    analysis: Analysis
    skipped: tuple[str, ...] = ()  # what could not be read, in words
