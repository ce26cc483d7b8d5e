from collections.abc import Iterable

class Threads:
    def __init__(self, proc: str = "/proc") -> None: ...
    def measure(self, pids: Iterable[int]) -> tuple[int | None, int | None, float | None]:
        """Voluntary switches, involuntary switches and ms of waiting since the last call, over all threads."""
    def close(self) -> None: ...
