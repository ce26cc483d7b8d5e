"""The job's share of one card, and how far it can be trusted."""

from __future__ import annotations

from dstop.collect.gpu.owners import Owner
from dstop.collect.gpu.smoothing import BUSY_PERCENT
from dstop.collect.gpu.view import CardView

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# More memory than this in use beyond what is listed means a process that the driver does not show.
UNLISTED_KIB = 256 * 1024
DESKTOP_KIB = 1024 * 1024
MAX_OTHERS = 16
MPS_SERVER = "nvidia-cuda-mps"

NO_LIST = "the driver does not list this card's processes"
UNLISTED = "the card is in use, but the driver does not say by whom"
HOST_PIDS = "in a container this driver gives the host's pids; run dstop on the host"
NO_SAMPLES = "the driver gives no utilisation by process"
MIG = "MIG gives no utilisation"
MPS = "MPS credits all its clients' work to its server"
WSL = "WSL2 gives no figures by process, and Windows shares the card"

_STRANGER = Owner(None, False)
Fields = dict[str, "Any"]


class Share:
    """Each method that decides returns the `processes`, `basis` and `note` of a reading.

    A process is listed as another's only when it is known not to be the job.
    """

    def __init__(self, view: CardView, owners: dict[int, Owner]) -> None:
        self._view = view
        self._owners = owners
        self._card_percent = view.gauges.get("percent")
        self._listed = view.graphics | (view.compute or {}) | view.mps_clients
        self._percents = view.percents
        self._own = [pid for pid in self._listed | (view.percents or {}) if self._owner(pid).in_job]

    def by_pid(
        self, *, job_is_listed: bool, wsl: bool = False, outsiders_hidden: bool = False, samples_are_local: bool = True
    ) -> Fields:
        """For lists whose pids can be matched. `job_is_listed` is about any card: it shows that lists work."""
        view = self._view
        if not self._own:
            doubt = self._why_job_may_be_unlisted(job_is_listed, wsl)
            return self._unavailable(doubt, with_others=False) if doubt else self._measured()
        if view.mig:
            return self._unavailable(MIG)
        if wsl or self._looks_like_wsl(outsiders_hidden):
            return self._unavailable(WSL)
        if not view.mps_clients.keys().isdisjoint(self._own):
            return self._whole_card_if_alone(MPS, outsiders_hidden)
        if self._percents is None:
            return self._whole_card_if_alone(NO_SAMPLES, outsiders_hidden)
        if self._percents.keys().isdisjoint(self._own) and self._has_unknown_mps_clients():
            return self._unavailable(MPS)
        if outsiders_hidden and not self._samples_match(self._percents, samples_are_local):
            return self._whole_card_if_alone(HOST_PIDS, outsiders_hidden)
        return self._measured()

    def by_contexts(self, contexts: dict[int, list[int]]) -> Fields:
        """For lists of host pids. `contexts` holds, by minor number, the job's processes that have a card mapped."""
        view, compute = self._view, self._view.compute
        holders = contexts.get(-1 if view.minor is None else view.minor, [])
        if compute is None:
            return _fields([], "unavailable", NO_LIST)
        if not compute and not self._has_unlisted_user():
            return self._measured()
        if not holders and contexts and view.minor is not None and not view.mps_clients:
            return self._measured() | {"basis": "inferred", "note": "the job has only other cards mapped"}

        job = {"pid": holders[0] if len(holders) == 1 else None, "name": None, "in_job": True}
        if not compute or len(compute) > len(holders) or view.mps_clients:
            return _fields([job] if holders else [], "unavailable", HOST_PIDS)
        job["memory_kib"] = None if None in compute.values() else sum(filter(None, compute.values()))
        if self._percents is not None:
            job["percent"] = min(100, sum(self._percents.get(pid, 0) for pid in compute))
        elif self._card_percent is not None:
            job["percent"] = self._card_percent
        else:
            return _fields([job], "unavailable", MIG if view.mig else NO_SAMPLES)
        others = [self._process(pid, self._percent(pid)) for pid in view.graphics if pid not in compute]
        return _fields([job, *others], "inferred", "the job holds all the CUDA contexts on this card")

    def _why_job_may_be_unlisted(self, job_is_listed: bool, wsl: bool) -> str | None:
        view = self._view
        if view.compute is None:
            return NO_LIST
        if self._has_unknown_mps_clients():
            return MPS
        if job_is_listed:
            return None
        if wsl:
            return WSL
        return UNLISTED if not view.compute and self._has_unlisted_user() else None

    def _has_unknown_mps_clients(self) -> bool:
        return not self._view.mps_clients and any(map(self._is_mps_server, self._listed))

    def _looks_like_wsl(self, outsiders_hidden: bool) -> bool:
        """Its kernel can be built under any name. In a container, some other drivers give no memory either."""
        return self._percents is None and not any(self._listed.values()) and not outsiders_hidden

    def _has_unlisted_user(self) -> bool:
        explained = self._percents and self._percents.keys() <= self._view.graphics.keys()
        busy = (self._card_percent or 0) >= BUSY_PERCENT and not explained
        return busy or (not self._view.graphics and self._has_unlisted_memory())

    def _has_unlisted_memory(self) -> bool:
        used_kib = self._view.gauges.get("memory_used_kib") or 0
        return used_kib - sum(filter(None, self._listed.values())) > UNLISTED_KIB

    def _samples_match(self, percents: dict[int, int], should_match: bool) -> bool:
        """In a container, the load of an unlisted pid is either an outsider's, or the job's under its host pid."""
        if not percents:
            # Otherwise only the job's idle moments would be known, and its mean would be 0%.
            return should_match
        if percents.keys() <= self._listed.keys():
            return True
        return should_match and (not percents.keys().isdisjoint(self._own) or self._has_unlisted_memory())

    def _lists_only_job(self) -> bool:
        view = self._view
        computing = (view.compute or {}) | view.mps_clients
        rivals = [pid for pid in computing if not (self._owner(pid).in_job or self._is_mps_server(pid))]
        drawing_kib = sum(kib or 0 for pid, kib in view.graphics.items() if not self._owner(pid).in_job)
        return not rivals and drawing_kib < DESKTOP_KIB

    def _whole_card_if_alone(self, obstacle: str, outsiders_hidden: bool) -> Fields:
        sizes = [self._listed.get(pid) for pid in self._own]
        may_hide_outsider = outsiders_hidden and (None in sizes or self._has_unlisted_memory())
        if self._card_percent is None or may_hide_outsider or not self._lists_only_job():
            return self._unavailable(obstacle)
        # Nothing tells how the job's processes divide the load.
        each, rest = divmod(self._card_percent, len(self._own))
        own = [self._process(pid, each + (place < rest)) for place, pid in enumerate(self._own)]
        note = f"the whole card's load, as the job is alone on it: {obstacle}"
        return _fields(own + self._others_without_percent(), "inferred", note)

    def _measured(self) -> Fields:
        pids = self._listed | (self._percents or {})
        processes = [self._process(pid, self._percent(pid)) for pid in pids]
        return _fields(processes, "measured", None)

    def _unavailable(self, note: str, with_others: bool = True) -> Fields:
        own = [self._process(pid, None) for pid in self._own]
        return _fields(own + (self._others_without_percent() if with_others else []), "unavailable", note)

    def _others_without_percent(self) -> list[Fields]:
        others = [pid for pid in self._listed if not (self._owner(pid).in_job or self._is_mps_server(pid))]
        return [self._process(pid, None) for pid in others]

    def _percent(self, pid: int) -> int | None:
        return None if self._percents is None else self._percents.get(pid, 0)

    def _process(self, pid: int, percent: int | None) -> Fields:
        owner, kib = self._owner(pid), self._listed.get(pid)
        return {"pid": pid, "name": owner.name, "in_job": owner.in_job, "percent": percent, "memory_kib": kib}

    def _owner(self, pid: int) -> Owner:
        return self._owners.get(pid, _STRANGER)

    def _is_mps_server(self, pid: int) -> bool:
        return (self._owner(pid).name or "").startswith(MPS_SERVER)


def _fields(processes: list[Fields], basis: str, note: str | None) -> Fields:
    if len(processes) > MAX_OTHERS:
        others = [process for process in processes if not process["in_job"]]
        others.sort(key=lambda process: (process["percent"] or 0, process["memory_kib"] or 0), reverse=True)
        processes = [process for process in processes if process["in_job"]] + others[:MAX_OTHERS]
    return {"processes": processes, "basis": basis, "note": note}
