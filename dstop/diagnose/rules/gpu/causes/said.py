"""What the job itself has printed about finding a GPU."""

from dstop.diagnose.rules.clues.heard import Sighting
from dstop.diagnose.rules.clues.kind import Kind
from dstop.timeline.timeline import Timeline

KINDS = frozenset(
    {
        Kind.GPU_IN_USE,
        Kind.PYTORCH,
        Kind.LIBRARY_NOT_LOADED,
        Kind.LIBRARIES_SKIPPED,
        Kind.INIT_WARNING,
        Kind.JAX_CPU_BUILD,
        Kind.GPU_HIDDEN,
        Kind.GPU_DECLINED,
        Kind.GPU_TOO_OLD,
    }
)
MOST_LIBRARIES = 16


class Said:
    def __init__(self) -> None:
        self.unloaded: list[str] = []  # sonames, in the order they were tried
        self._lines: dict[Kind, Sighting] = {}
        self._on_gpu = self._pytorch = False

    def add(self, sighting: Sighting) -> None:
        kind = sighting.kind
        if kind is Kind.GPU_IN_USE:
            self._lines.clear()
            self.unloaded.clear()
            self._on_gpu = True
        self._pytorch |= kind is Kind.PYTORCH or "GPU available" in sighting.line
        if kind is Kind.LIBRARY_NOT_LOADED:
            if sighting.details["soname"] not in self.unloaded and len(self.unloaded) < MOST_LIBRARIES:
                self.unloaded.append(sighting.details["soname"])
        # Beside a card that is in use, these are about another card or another framework.
        elif self._on_gpu and kind in (Kind.GPU_TOO_OLD, Kind.JAX_CPU_BUILD):
            return
        self._lines[kind] = sighting

    def get(self, kind: Kind, timeline: Timeline) -> Sighting | None:
        """The newest such line, unless it comes from a framework that was merely imported by the one that trains."""
        sighting = self._lines.get(kind)
        if sighting is None:
            return None
        if kind is Kind.GPU_DECLINED or "CUDA initialization" in sighting.line:
            return sighting
        framework = timeline.framework
        if framework is None or framework.name is None:
            return None if self._pytorch else sighting
        if kind is Kind.JAX_CPU_BUILD:
            return sighting if framework.name == "JAX" else None
        return sighting if framework.name == "TensorFlow" and framework.gpu_build is not False else None
