"""What the sources of printed output have in common."""

from abc import ABC, abstractmethod
from typing import Literal

from dstop.records import Record

StreamKind = Literal["log", "run", "file", "tee", "tmux", "screen"]
BEST_FIRST: tuple[StreamKind, ...] = ("log", "run", "file", "tee", "tmux", "screen")


class Stream(ABC):
    """Somewhere that the trainer's output can be read back from."""

    def __init__(self, kind: StreamKind, detail: str) -> None:
        self.kind = kind
        self.detail = detail
        self.writers: list[int] = []  # the processes that print there, parents first
        self.silent_s: float | None = None  # how long nothing had been printed when it was opened
        self.stepped_t: float | None = None  # when a step was last read from it
        self.first_stepped_t = 0.0
        self.watched_closely = True  # False while progress comes from elsewhere

    @property
    @abstractmethod
    def catching_up(self) -> bool:
        """Whether earlier output is still being read."""

    @abstractmethod
    def read(self, t: float) -> list[Record]:
        """What was printed since the last call. What was there before the first has no time."""

    @abstractmethod
    def settle(self, timeout_s: float) -> None:
        """Wait until the next `read` has all the earlier output."""

    @abstractmethod
    def drain(self, t: float) -> list[Record]:
        """The last `read`, an unfinished line included."""

    @abstractmethod
    def close(self) -> None: ...
