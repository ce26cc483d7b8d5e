"""A trainer's count of write calls, which rises with its steps although nothing of what it writes can be read."""

from dstop.procfs import list_numbers, write_calls


class Heartbeat:
    """With a progress bar the main thread writes once a step. Without one, a loader's thread writes once a sample."""

    def __init__(self, pid: int, has_bar: bool) -> None:
        self._pid = pid
        self._has_bar = has_bar
        self._thread = pid
        self._process_calls = write_calls(pid)
        self._calls = self._all_threads()

    def beats(self) -> int:
        """How many writes there were since the last call."""
        calls = write_calls(self._pid, self._thread) or 0
        beats = calls - self._calls.get(self._thread, 0)
        self._calls[self._thread] = calls
        return max(beats, 0) if beats > 0 or self._has_bar else self._change_thread()

    def _change_thread(self) -> int:
        """Each phase has new loader threads. The process's own count will not do: it jumps as workers are reaped."""
        process_calls, self._process_calls = self._process_calls, write_calls(self._pid)
        if process_calls == self._process_calls:
            return 0
        before, self._calls = self._calls, self._all_threads()
        gains = {thread: calls - before.get(thread, 0) for thread, calls in self._calls.items()}
        self._thread = max(gains, key=gains.__getitem__, default=self._pid)
        return max(gains.get(self._thread, 0), 0)

    def _all_threads(self) -> dict[int, int]:
        threads = [self._pid] if self._has_bar else list_numbers(f"/proc/{self._pid}/task")
        return {thread: write_calls(self._pid, thread) or 0 for thread in threads}
