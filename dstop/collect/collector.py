"""Everything that is read from the kernel about one job, tick by tick."""

import os
import resource
import select
import time
from collections.abc import Callable

from msgspec.structs import replace

from dstop._ext.census import Census, Entry
from dstop._ext.cgroup import Cgroup
from dstop._ext.host import Host
from dstop._ext.job import Job, Process
from dstop.collect import procfs, programs
from dstop.collect.cgroups import Cgroups
from dstop.collect.ending import Ending
from dstop.collect.exits import Exit, Exits
from dstop.collect.facts import host_facts
from dstop.collect.family import Family
from dstop.collect.kernel_log import KernelLog
from dstop.collect.resources import ResourceWatcher
from dstop.collect.roles import Program, Roles
from dstop.collect.sharing import Sharing
from dstop.collect.signals import Signal, check_signals
from dstop.collect.survey import Survey, Surveyor
from dstop.collect.switches import Switches
from dstop.errors import DstopError
from dstop.records import Record
from dstop.records.facts import Facts, JobFacts, ProcessEnd
from dstop.records.sample import Sample

# Shares of the descriptor limit: 128 processes fit within 1,024, and leave room for the rest of dstop.
HELD_FILES_SHARE, PIDFDS_SHARE, MOST_DESCRIPTORS = 0.4, 0.15, 8192
FIRST_SURVEY_S = 2.0
TABLE_PERIOD_S = 5.0
# Where a status shows only while the process is torn down, look this often; more often when memory is nearly gone.
GLANCE_S, URGENT_GLANCE_S, LOW_MEMORY_SHARE = 0.25, 0.02, 0.05
IDLE_JOB_S = 3.0


class Collector:
    def __init__(self, pid: int, interval_s: float, slurm_job: str | None = None) -> None:
        self._census = Census()
        root = _find_process(self._census, pid)
        self.pid = root.pid
        self.alive = True
        self._interval_s = interval_s

        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        descriptors = min(limit, MOST_DESCRIPTORS) if limit > 0 else MOST_DESCRIPTORS
        self._job, self._host, self._cgroup = Job(int(descriptors * HELD_FILES_SHARE)), Host(), Cgroup()
        self._exits = Exits(int(descriptors * PIDFDS_SHARE))
        self._kernel_log, self._ending = KernelLog(), Ending()
        self._sharing, self._switches, self._resources = Sharing(self._job), Switches(), ResourceWatcher()
        age_s = round(procfs.age_s(root.start_ticks), 2)
        self._surveyor = Surveyor(self.pid, age_s, self._check_signals)
        self._family = Family(self._job, self._census, self._task_finder(slurm_job))
        self._inside_job = slurm_job is not None and os.environ.get("SLURM_JOB_ID") == slurm_job

        self._processes: list[Process] = []
        self._pids: list[int] = []
        self._changes = -1
        self._programs: dict[int, Program] = {}
        self._lead: int | None = None
        self._trainer = self.pid
        self._cgroups = Cgroups()
        self._sample: Sample | None = None
        self._t = self._table_due_t = self._busy_t = 0.0
        self._tables = 0
        self._facts = Facts(0.0, JobFacts(self.pid, root.comm, (root.comm,), age_s, root.comm), host_facts())
        self._begin(root)

    @property
    def name(self) -> str:
        return self._facts.job.name

    def pids(self) -> list[int]:
        """The job's live processes, parents first."""
        return list(self._pids)

    def facts(self, t: float) -> Facts:
        return replace(self._facts, t=t)

    def signals(self) -> list[Signal]:
        return self._check_signals(self._trainer, self._cgroups)

    def watch_folder(self, role: str, path: str) -> None:
        """The path is as the job sees it."""
        self._resources.watch(role, path)

    def poll(self, t: float) -> list[Record]:
        """Ends with a Sample or, once, with the job's ProcessEnd."""
        if not self.alive:
            return []
        self._t = t
        records: list[Record] = []
        if (survey := self._surveyor.take()) and self._apply(survey):
            records.append(self.facts(t))
        host = self._host.sample()
        self._follow(self._family.adopt(t, self._host.forks))
        self._sharing.take_measurement(self._processes)
        job = self._job.sample(*self._switches.advance(t, self._pids))
        self._note_ends()
        sample = Sample(t, job, host, self._cgroup.sample() if self._cgroups.found else None)
        records += self._kernel_log.poll(t)

        outcome = (self._ending.outcome() or Exit(self.pid)) if self._has_ended() else None
        records += [self._end(t, one, worker=True) for one in self._ending.take_killed() if one is not outcome]
        if outcome:
            self.alive, self._pids = False, []
            return [*records, self._end(t, outcome, worker=False)]

        self._sample = sample
        self._switches.observe(sample)
        return [*records, *self._poll_rare_things(t), sample]

    def wait(self, timeout_s: float, wake_fd: int) -> None:
        """Sleep, but catch the status of any process that ends meanwhile."""
        deadline = time.monotonic() + timeout_s
        waiter = select.poll()
        waiter.register(wake_fd, select.POLLIN)
        waiter.register(self._exits, select.POLLIN)
        glance_s = self._glance_period_s() if self.alive else None
        while (left_s := deadline - time.monotonic()) > 0:
            ready = dict(waiter.poll(1000 * min(left_s, glance_s or left_s)))
            if wake_fd in ready or (not ready and left_s <= (glance_s or left_s)):
                return
            for pid in self._exits.take_ended() if ready else self._worth_a_glance(glance_s):
                self._job.glance(pid)
            self._note_ends()
            if self.alive and self._has_ended():
                return

    def close(self) -> None:
        for part in (self._surveyor, self._resources, self._sharing, self._switches, self._kernel_log, self._exits):
            part.close()
        for reader in (self._job, self._host, self._cgroup, self._census):
            reader.close()

    def _begin(self, root: Entry) -> None:
        pids = self._family.begin(root)
        if not pids:
            self.close()
            raise DstopError(f"process {root.pid} has just ended")
        self._follow(pids)
        if self._processes:
            self._surveyor.start_if_due(0.0, self._processes, self._family.roots)
            if survey := self._surveyor.take(FIRST_SURVEY_S):
                self._apply(survey)

    def _task_finder(self, slurm_job: str | None) -> Callable[[Entry], bool] | None:
        if slurm_job is None:
            return None
        from dstop.collect.slurm import step_of

        return lambda entry: step_of(self._census, entry, slurm_job) is not None

    def _check_signals(self, pid: int, cgroups: Cgroups) -> list[Signal]:
        return check_signals(pid, cgroups, self._exits, self._kernel_log)

    def _follow(self, new_pids: list[int]) -> None:
        for pid in new_pids:
            self._exits.follow(pid)
        self._note_changes()

    def _note_changes(self) -> None:
        if self._job.changes != self._changes:
            self._changes = self._job.changes
            self._processes = self._job.processes()
            self._pids = [process.pid for process in self._processes]
            self._sharing.estimate(self._processes)
            self._surveyor.note_change(self._processes)

    def _note_ends(self) -> None:
        self._exits.listen()
        for pid, status in self._job.take_ends():
            is_root, is_lead = pid in self._family.roots, pid == self._lead
            ended = self._exits.conclude(pid, status, patient=is_root or is_lead)
            self._ending.add(self._t, ended, is_root=is_root, is_lead=is_lead)
            self._family.forget(pid)
        self._note_changes()

    def _has_ended(self) -> bool:
        if not self._family.roots and self._lead not in self._pids:
            return True
        if not self._inside_job:
            return False
        # The batch script may be waiting for this very dstop.
        if self._lead is None or any(self._program_name(one) not in programs.SHELLS for one in self._processes):
            self._busy_t = self._t
        return self._t - self._busy_t > IDLE_JOB_S

    def _program_name(self, process: Process) -> str:
        known = self._programs.get(process.pid)
        return programs.program(known.command) if known else process.comm

    def _end(self, t: float, ended: Exit, *, worker: bool) -> ProcessEnd:
        host, cgroup = self._host.sample(), self._cgroup.sample()
        return ProcessEnd(
            t, ended.pid, ended.code, ended.signal, ended.method, worker, host.oom_kills, cgroup.ooms, cgroup.oom_kills
        )

    def _apply(self, survey: Survey) -> bool:
        """Whether the facts have changed."""
        self._programs, self._lead, self._trainer = survey.programs, survey.lead, survey.trainer
        self._family.expel(survey.monitors)
        for pid in survey.monitors:
            self._exits.forget(pid)
        self._note_changes()
        if survey.facts is None:
            return False
        if survey.cgroups != self._cgroups:
            memory, cpu, pressure = self._cgroups = survey.cgroups
            self._cgroup.open(memory.folders, memory.version, cpu.folders, cpu.version, pressure)
        changed, self._facts = survey.facts != self._facts, survey.facts
        return changed

    def _poll_rare_things(self, t: float) -> list[Record]:
        records: list[Record] = []
        if t >= self._table_due_t:
            # The second comes early, so that there are rates to show.
            self._tables += 1
            self._table_due_t = t + (TABLE_PERIOD_S if self._tables > 1 else 1.0) - self._interval_s / 2
            self._processes = self._job.processes()
            self._sharing.estimate(self._processes)
            self._sharing.measure_if_due(t, self._processes)
            records.append(Roles(self._processes, self._programs).table(t))
        self._surveyor.start_if_due(t, self._processes, self._family.roots)
        if resources := self._resources.poll(
            t, self._trainer if self._trainer in self._pids else self._pids[0], self._pids
        ):
            records.append(resources)
        return records

    def _glance_period_s(self) -> float | None:
        if self._exits.is_sure:
            return None if self._exits.has_pidfd else GLANCE_S
        return URGENT_GLANCE_S if self._sample and _memory_is_low(self._sample) else GLANCE_S

    def _worth_a_glance(self, period_s: float | None) -> set[int]:
        """The principals and, when the OOM killer is near, the process that it would choose."""
        pids = {self.pid, self._lead or self.pid}
        if period_s == URGENT_GLANCE_S and self._processes:
            pids.add(max(self._processes, key=lambda process: process.anonymous_kib).pid)
        return pids


def _find_process(census: Census, pid: int) -> Entry:
    """A thread's id stands for its process."""
    process_id = int(procfs.status(pid).get("Tgid", [pid])[0])
    for entry in census.read([process_id]):
        if entry.pid == os.getpid():
            raise DstopError(f"process {pid} is this dstop itself")
        return entry
    try:
        os.getpgid(pid)
    except OSError:
        raise DstopError(f"there is no process {pid}") from None
    raise DstopError(f"process {pid} is hidden from this user in /proc")


def _memory_is_low(sample: Sample) -> bool:
    host, cgroup = sample.host, sample.cgroup
    if cgroup and cgroup.memory_limit_kib and cgroup.memory_used_kib:
        held_kib = cgroup.memory_used_kib - (cgroup.cache_kib or 0)
        if held_kib > cgroup.memory_limit_kib * (1 - LOW_MEMORY_SHARE):
            return True
    return host.memory_available_kib < host.memory_total_kib * LOW_MEMORY_SHARE
