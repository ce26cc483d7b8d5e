"""The sampling thread: one tick reads the job, records what it read, and updates the analysis."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from dstop import __version__
from dstop.analysis import Analysis
from dstop.collect.collector import Collector
from dstop.collect.framework.watcher import FrameworkWatcher
from dstop.collect.gpu.watcher import GpuWatcher
from dstop.errors import DstopError
from dstop.feed.base import Feed
from dstop.progress.reader import ProgressReader
from dstop.progress.sources.stream import StreamKind
from dstop.records import Record
from dstop.records.base import Start
from dstop.records.facts import ProcessEnd
from dstop.records.progress import Plan
from dstop.text import signal_name

if TYPE_CHECKING:
    from dstop.recording.backlog import Backlog
    from dstop.recording.writer import Recorder

# Rates need two samples and the driver needs a moment, so the screen's first ticks come early.
EARLY_SCREEN_TICKS_S = (0.2, 0.45)
# How long a watch of fixed length waits for what is read in the background.
DRIVER_PATIENCE_S = 3.0
FRAMEWORK_PATIENCE_S = 3.0
HISTORY_PATIENCE_S = 20.0
# After a sleep the caches are cold, and analysing many ticks costs little more than analysing one.
LONGEST_BATCH_S = 30.0


class Settings(Struct, frozen=True):
    interval_s: float = 1.0
    duration_s: float | None = None
    slurm_job: str | None = None
    log: str | None = None
    log_kind: StreamKind = "log"
    progress_regex: str | None = None
    record: str | None = None  # "" for the default name
    screen: bool = False
    unread: bool = False  # nobody reads the analysis before the end, so it may lag
    exit_status: Callable[[], int | None] | None = None  # as Popen.returncode, for a job that dstop started


class LiveFeed(Feed):
    """Sampling runs from `start` until the job ends, the duration passes or `stop` is called."""

    def __init__(self, pid: int, settings: Settings) -> None:
        super().__init__(Analysis())
        self._settings = settings
        self._thread = threading.Thread(target=self._run, name="sampler", daemon=True)
        self._stopping = False
        self._failure: Exception | None = None
        self._unpublished: list[Record] = []
        self._publish_due_t = 0.0
        with ExitStack() as opened:
            collector = Collector(pid, settings.interval_s, slurm_job=settings.slurm_job)
            self._collector = opened.enter_context(closing(collector))
            progress = ProgressReader(settings.log, settings.progress_regex, settings.log_kind)
            self._progress = opened.enter_context(closing(progress))
            self._gpus = opened.enter_context(closing(GpuWatcher(settings.interval_s)))
            self._framework = opened.enter_context(closing(FrameworkWatcher()))
            self._backlog: Backlog | None = None
            self._recorder: Recorder | None = None
            if settings.screen:
                from dstop.recording import backlog

                self._backlog = opened.enter_context(closing(backlog.Backlog()))
            if settings.record is not None:
                from dstop.recording import writer

                recorder = writer.Recorder(settings.record, self._collector.name, self._backlog)
                self._recorder = opened.enter_context(closing(recorder))
            self._woken, self._wake = os.pipe()
            opened.callback(os.close, self._woken)
            opened.callback(os.close, self._wake)
            self._opened = opened.pop_all()

    @property
    def recording(self) -> Path | None:
        return self._recorder.path if self._recorder else None

    @property
    def notice(self) -> str | None:
        if self._failure:
            return f"sampling stopped: {self._failure!r}"
        return self._recorder.error if self._recorder else None

    def save(self) -> Path:
        if self._backlog is None:
            return super().save()
        return self._backlog.save(self._collector.name, self._restate)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Safe to call from a signal handler."""
        if not self._stopping:
            self._stopping = True
            os.write(self._wake, b".")

    def close(self) -> None:
        self.stop()
        # A read of a job that is stuck in the kernel can hang, and quitting must not.
        if self._thread.ident is not None:
            self._thread.join(timeout=2)
        if not self._thread.is_alive():
            self._opened.close()
        if self._failure:
            raise DstopError(f"sampling stopped on an error in dstop itself: {self._failure!r}") from self._failure

    def _restate(self, before_t: float) -> list[Record]:
        with self.lock:
            return self.analysis.restate(before_t)

    def _run(self) -> None:
        try:
            self._sample()
        except Exception as error:
            self._failure = error
        try:
            if self._recorder:
                self._recorder.close()
            self._publish_held(last=True)
        except Exception as error:
            self._failure = self._failure or error
        finally:
            self.done.set()

    def _sample(self) -> None:
        settings = self._settings
        brief = settings.duration_s is not None and not settings.screen
        if brief:
            # So that the GPU's figures cover the same time as the rest.
            self._gpus.settle(DRIVER_PATIENCE_S, self._collector.pids())
        origin = _now()
        start = Start(0.0, round(time.time(), 3), settings.interval_s, __version__)
        self._emit(0.0, [start, self._collector.facts(0.0)])

        t = 0.0
        while self._tick(t) and (settings.duration_s is None or t < settings.duration_s):
            due = self._next_due(t)
            while (left := origin + due - _now()) > 0 and self._collector.alive and not self._stopping:
                self._collector.wait(left, self._woken)
            if self._stopping and self._collector.alive:
                return
            if brief and due == settings.duration_s:
                self._framework.settle(FRAMEWORK_PATIENCE_S)
                self._progress.settle(HISTORY_PATIENCE_S)
            t = round(1000 * max(_now() - origin, due if self._collector.alive else t + 0.001)) / 1000

    def _next_due(self, t: float) -> float:
        """Ticks keep to whole intervals; after a delay, those that were missed are not made up for."""
        settings = self._settings
        due = (int(t / settings.interval_s + 0.5) + 1) * settings.interval_s
        if settings.screen and t < EARLY_SCREEN_TICKS_S[-1]:
            due = min([due, *(early for early in EARLY_SCREEN_TICKS_S if early > t + 0.1)])
        if settings.duration_s is not None and due > settings.duration_s - settings.interval_s / 4:
            return settings.duration_s
        return due

    def _tick(self, t: float) -> bool:
        """False once the job has ended."""
        machine = self._collector.poll(t)
        last = machine[-1] if machine else None
        if isinstance(last, ProcessEnd) and not last.worker:
            self._emit(t, [*self._progress.drain(t), *machine[:-1], self._with_known_status(last)])
            return False
        pids = self._collector.pids()
        progress = self._progress.poll(t, pids)
        for record in progress:
            if isinstance(record, Plan) and record.checkpoint_folder:
                self._collector.watch_folder("checkpoints", record.checkpoint_folder)
        self._emit(t, [*self._gpus.poll(t, pids), *self._framework.poll(t, pids), *progress, *machine])
        return True

    def _with_known_status(self, end: ProcessEnd) -> ProcessEnd:
        status = self._settings.exit_status() if self._settings.exit_status else None
        # A wrapper can hide how the trainer below it failed, as `train | tee` does.
        if status is None or (end.pid != self._collector.pid and (end.code or end.signal)):
            return end
        if status >= 0:
            return replace(end, code=status, signal=None, method="wait")
        return replace(end, code=None, signal=signal_name(-status), method="wait")

    def _emit(self, t: float, records: list[Record]) -> None:
        # A recorder passes what it writes on to the backlog.
        if keeper := self._recorder or self._backlog:
            keeper.write(records)
        self._unpublished += records
        if t >= self._publish_due_t or (self._recorder and self._recorder.error):
            self._publish_held()
            if self._settings.unread:
                self._publish_due_t = t + min(t, LONGEST_BATCH_S)

    def _publish_held(self, *, last: bool = False) -> None:
        records, self._unpublished = self._unpublished, []
        self.publish(records, last=last)


def _now() -> float:
    """Unlike the monotonic clock, this one runs on through a suspend, which then shows as a gap."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)
