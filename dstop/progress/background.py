"""Work that may be slow, or hang on a network disk, kept off the sampling thread."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Result = TypeVar("Result")


class Background(Generic[Result]):
    """One call at a time on a daemon thread; an executor's thread would keep dstop from exiting while it hangs."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._result: Result | None = None

    @property
    def busy(self) -> bool:
        """Whether a call was started and its result is not yet taken."""
        return self._thread is not None

    def start(self, work: Callable[[], Result | None]) -> None:
        self._thread = threading.Thread(target=self._run, args=(work,), name="progress", daemon=True)
        self._thread.start()

    def wait(self, timeout_s: float) -> None:
        if self._thread:
            self._thread.join(max(timeout_s, 0))

    def take(self, timeout_s: float = 0) -> Result | None:
        """The result, once. None while the call runs, and if the system refused it something."""
        self.wait(timeout_s)
        if not self._thread or self._thread.is_alive():
            return None
        result, self._result, self._thread = self._result, None, None
        return result

    def _run(self, work: Callable[[], Result | None]) -> None:
        try:
            self._result = work()
        except OSError:
            self._result = None
