"""An analysis that a background thread keeps up to date."""

import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from dstop.analysis import Analysis
from dstop.errors import DstopError
from dstop.records import Record


class Feed:
    """Hold `lock` while reading `analysis`, and never while waiting on a terminal or a socket."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.lock = threading.Lock()
        self.done = threading.Event()  # no more records will come
        self._listeners: tuple[Callable[[], object], ...] = ()

    @property
    def recording(self) -> Path | None:
        """The file that is being recorded to."""
        return None

    @property
    def notice(self) -> str | None:
        """Trouble of dstop's own that the user should know of, such as a full disk."""
        return None

    def save(self) -> Path:
        """Write what has been seen as a new recording. It may take a second."""
        raise DstopError("there is nothing to save: this is a file already")

    def subscribe(self, listener: Callable[[], object]) -> None:
        """Call `listener` on the feeding thread after each batch, without the lock. It must not block."""
        self._listeners += (listener,)

    def unsubscribe(self, listener: Callable[[], object]) -> None:
        self._listeners = tuple(other for other in self._listeners if other != listener)

    def publish(self, records: Iterable[Record], *, last: bool = False) -> None:
        with self.lock:
            self.analysis.add(records)
            if last:
                self.analysis.finish()
        for listener in self._listeners:
            listener()
        if last:
            self.done.set()
