"""Progress from a running job, wherever its output goes."""

import time
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from dstop.errors import DstopError
from dstop.progress import procfs
from dstop.progress.background import Background
from dstop.progress.parser import OutputParser
from dstop.progress.plan import read_plan
from dstop.progress.sources.discovery import Discovery, Outlet, advice
from dstop.progress.sources.file import FileStream
from dstop.progress.sources.streams import Streams
from dstop.records import Record
from dstop.records.progress import Plan, ProgressSource

if TYPE_CHECKING:
    from dstop.progress.sources.events import EventSource

MOST_PROCESSES = 24  # that are looked at; they come parents first, and loaders print where their parents do
MOST_EVENT_WRITERS = 12
# The search is repeated often while the job is new to us, then less often, and seldom while steps arrive.
SHORTEST_SEARCH_GAP_S, SILENT_SEARCH_GAP_S, STEPPING_SEARCH_GAP_S = 0.4, 5.0, 60.0
SILENT_S = 5.0
SEARCH_WAIT_S = 0.1
LAST_WORDS_S = 0.1  # for tee or tmux to pass on what the job wrote as it ended
LAST_HISTORY_S = 10.0


class _Found(NamedTuple):
    outlets: list[Outlet]
    event_files: dict[int, dict[str, str]]
    advice: str


class ProgressReader:
    def __init__(self, log: str | None, regex: str | None) -> None:
        OutputParser(regex)  # so that a bad pattern is refused now
        self._streams = Streams()
        if log is not None:
            self._follow_log(log, regex)
        self._discovery = Discovery(regex)
        self._search: Background[_Found] = Background()
        self._searched_t: float | None = None
        self._found: _Found | None = None
        self._planning: Background[Plan] = Background()
        self._plan: Plan | None = None
        self._events: EventSource | None = None
        self._source: ProgressSource | None = None
        self._pids: list[int] = []
        self._t = 0.0

    def poll(self, t: float, job_pids: list[int]) -> list[Record]:
        self._t, self._pids = t, job_pids[:MOST_PROCESSES]
        first = self._searched_t is None
        if self._is_search_due(t):
            self._start_search(t)
        self._take_search(SEARCH_WAIT_S if self._searched_t == t else 0)
        return self._read(t, self._streams.read(t), SEARCH_WAIT_S if first else 0)

    def settle(self, timeout_s: float) -> None:
        """Wait until the next poll has the history."""
        deadline = time.monotonic() + timeout_s
        if not self._search.busy and not self._streams.lead:
            self._start_search(self._t)
        self._take_search(deadline - time.monotonic())
        self._planning.wait(deadline - time.monotonic())
        self._streams.settle(deadline)
        if self._events:
            self._events.settle(deadline - time.monotonic())

    def drain(self, t: float) -> list[Record]:
        """The last output, after the job has ended."""
        time.sleep(LAST_WORDS_S)
        self._take_search(0)
        self._streams.settle(time.monotonic() + LAST_HISTORY_S)
        return self._read(t, self._streams.drain(t), 0)

    def close(self) -> None:
        self._streams.close()
        if self._events:
            self._events.close()

    def _follow_log(self, log: str, regex: str | None) -> None:
        try:
            stream = FileStream("log", log.encode(errors="replace").decode(), log, regex)
        except OSError as error:
            raise DstopError(f"cannot read progress from {log}: {error.strerror}") from None
        self._streams.follow(stream.identity, stream)

    def _read(self, t: float, printed: list[Record], plan_wait_s: float) -> list[Record]:
        news: list[Record] = []
        plan = self._planning.take(plan_wait_s)
        if plan and plan != self._plan:
            self._plan = plan
            news.append(replace(plan, t=t))
        self._choose_events()
        events = self._events.read(t) if self._events else []
        source = self._name_source()
        if source and source != self._source:
            self._source = source
            news.append(replace(source, t=t))
        return [*news, *events, *printed]

    def _is_search_due(self, t: float) -> bool:
        if self._searched_t is None:
            return True
        lead = self._streams.lead
        stepping = lead is not None and lead.stepped_t is not None and t - lead.stepped_t < SILENT_S
        # A trainer has settled its flags by its first step.
        if lead and self._searched_t <= self._streams.first_step_t:
            return not self._search.busy
        longest_gap_s = STEPPING_SEARCH_GAP_S if stepping else SILENT_SEARCH_GAP_S
        gap_s = longest_gap_s if stepping else min(max(t / 8, SHORTEST_SEARCH_GAP_S), longest_gap_s)
        return not self._search.busy and t - self._searched_t >= gap_s

    def _start_search(self, t: float) -> None:
        pids, wants_events = self._pids, not self._streams.lead and not self._events
        self._searched_t = t
        self._search.start(lambda: self._look(pids, wants_events))
        if not self._planning.busy:
            summaries = self._events.folder if self._events else None
            self._planning.start(lambda: read_plan(pids, summaries))

    def _look(self, pids: list[int], wants_events: bool) -> _Found | None:
        if not pids:
            return None
        event_files = {pid: procfs.event_files(pid) for pid in pids[:MOST_EVENT_WRITERS] if wants_events}
        return _Found(self._discovery.outlets(pids), event_files, advice(pids[0]))

    def _take_search(self, wait_s: float) -> None:
        if found := self._search.take(wait_s):
            self._found = found
            self._streams.update(found.outlets)

    def _choose_events(self) -> None:
        """Event files lag, so they serve only while nothing printed gives steps."""
        if self._events and self._streams.lead:
            self._events.close()
            self._events = None
        if self._events or self._streams.lead or self._streams.catching_up or self._planning.busy or not self._found:
            return
        for pid, links in self._found.event_files.items():
            if links and not self._events:
                from dstop.progress.sources.events import find_events

                self._events = find_events(pid, links, self._plan or Plan(0.0))
        self._found.event_files.clear()

    def _name_source(self) -> ProgressSource | None:
        if self._events:
            return ProgressSource(0.0, "events", self._events.folder)
        if best := self._streams.best:
            return ProgressSource(0.0, best.kind, best.detail)
        return ProgressSource(0.0, None, self._found.advice) if self._found else None
