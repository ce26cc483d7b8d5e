"""Lines that may explain the end of a job, for as long as the job has not gone on after them."""

import re
from typing import Literal, NamedTuple

from dstop import text
from dstop.diagnose.rules.clues.classify import Clue
from dstop.diagnose.rules.clues.kind import Kind
from dstop.diagnose.thresholds import ending
from dstop.timeline.phase import Phase
from dstop.timeline.timeline import Timeline

LONGEST_QUOTE = 300
# Of a watched job: printed before dstop attached, seen as it came, or from a file that was added to the recording.
Origin = Literal["history", "live", "added", "saved log"]

_SCHEDULER_KINDS = (Kind.TIME_LIMIT, Kind.SCHEDULER_OOM, Kind.STOPPED)
_TRAINER_NAME = re.compile(r"python|^pt_|\.py?$|train|torch|deepspeech|ipykernel|^ray::", re.IGNORECASE)


class Sighting(NamedTuple):
    """A clue, and where the run stood when it came."""

    kind: Kind
    details: dict[str, str]
    line: str
    origin: Origin
    t: float
    phase: Phase | None
    steps: int | None
    elapsed_s: float | None
    order: int = 0

    @property
    def quote(self) -> str:
        return text.shorten(self.line.strip(), LONGEST_QUOTE)

    @property
    def pid(self) -> int | None:
        return int(self.details["pid"]) if "pid" in self.details else None

    @property
    def names_a_trainer(self) -> bool:
        """Whether the process that the kernel names is called what trainers are called."""
        return _TRAINER_NAME.search(self.details.get("name", "")) is not None

    def stands(self, timeline: Timeline) -> bool:
        if self.origin == "history" and timeline.end and timeline.duration_s > ending.SHORT_WATCH_S:
            return False
        if self.origin == "live" and timeline.end and timeline.t - self.t > ending.LAST_WORDS_S:
            return False
        return not self.outlived(timeline)

    def outlived(self, timeline: Timeline) -> bool:
        """Whether the job made progress after this line."""
        phase = timeline.epochs.current
        if phase is None or self.phase is None:
            return phase is not None
        if phase is self.phase and phase.steps == self.steps:
            return False
        grace_s = ending.NOTICE_S if self.kind in _SCHEDULER_KINDS else ending.REDRAW_S
        if phase is self.phase and phase.elapsed_s is not None and self.elapsed_s is not None:
            return not 0 <= phase.elapsed_s - self.elapsed_s <= grace_s
        if self.kind in _SCHEDULER_KINDS and self.origin == "live":
            return timeline.t - self.t > grace_s
        return True


def sight(clue: Clue, line: str, timeline: Timeline) -> Sighting:
    phase = timeline.epochs.current
    position = (phase.steps, phase.elapsed_s) if phase else (None, None)
    return Sighting(clue.kind, clue.details, line, _origin(line, timeline), timeline.t, phase, *position)


def _origin(line: str, timeline: Timeline) -> Origin:
    if timeline.start is None:
        return "saved log"
    if timeline.kernel_lines and timeline.kernel_lines[-1].text == line:
        return "added" if timeline.kernel_lines[-1].t is None else "live"
    if timeline.output and timeline.output[-1].text == line and timeline.output[-1].t is not None:
        return "live"
    return "added" if timeline.end else "history"


class Heard:
    """The newest sighting of each kind."""

    def __init__(self) -> None:
        self._newest: dict[Kind, Sighting] = {}
        self._count = 0

    def __bool__(self) -> bool:
        return bool(self._newest)

    def add(self, sighting: Sighting, timeline: Timeline) -> None:
        if sighting.kind is Kind.FINISHED:
            self._newest.clear()
        if sighting.kind in _SCHEDULER_KINDS and sighting.origin == "added" and _is_other_job(sighting, timeline):
            return
        self._count += 1
        self._newest[sighting.kind] = sighting._replace(order=self._count)

    def forget(self, kind: Kind) -> None:
        self._newest.pop(kind, None)

    def get(self, timeline: Timeline, *kinds: Kind) -> Sighting | None:
        """The first of these kinds that still stands."""
        sightings = (self._newest[kind] for kind in kinds if kind in self._newest)
        return next((sighting for sighting in sightings if sighting.stands(timeline)), None)

    def fatal(self, timeline: Timeline, *kinds: Kind) -> Sighting | None:
        """An error that stopped the job. Trainers catch some of them and carry on, or try again with less."""
        error = self.get(timeline, *kinds)
        if error is None or error.origin == "saved log":
            return error
        if timeline.end:
            # Status 0 may be that of `tee`, or of a script that went on.
            is_last = bool(timeline.output) and timeline.output[-1].text == error.line
            return error if timeline.end.code != 0 or is_last else None
        user_cores = timeline.mean("user_cores", ending.HUNG_AFTER_ERROR_S)
        waited = error.origin == "history" or timeline.t - error.t >= ending.HUNG_AFTER_ERROR_S
        return error if waited and user_cores is not None and user_cores < ending.IDLE_CORES else None


def _is_other_job(sighting: Sighting, timeline: Timeline) -> bool:
    """A node's Slurm log tells of all its jobs."""
    if slurm_job := timeline.job and timeline.job.slurm_job:
        numbers = re.findall(r"(?:JOB|STEP|[Jj]ob|[Ss]tep|StepId=|\[) ?(\d{1,12})\b(?![-:])", sighting.line)
        return bool(numbers) and slurm_job not in numbers
    return timeline.end is None or timeline.end.code == 0
