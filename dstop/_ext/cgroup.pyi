from collections.abc import Sequence

from dstop.records.sample import CgroupCounters

class Cgroup:
    def open(
        self, memory: Sequence[str], memory_version: int, cpu: Sequence[str], cpu_version: int, pressure: str | None
    ) -> None:
        """Read these folders from now on, innermost first."""
    def sample(self, quick: bool = False) -> CgroupCounters:
        """Counters start at zero. A quick one passes over levels that had no limit."""
    def close(self) -> None: ...
