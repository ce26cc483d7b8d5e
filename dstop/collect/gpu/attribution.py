"""Telling the job's work on a card from everyone else's.

The driver's pids are the host's. Inside a container it gives:

    up to 535.104    host pids everywhere
    up to 560        the container's processes alone in lists, with no memory; host pids in samples
    565              the same, with memory
    570 and later    the container's pids in samples too; host pids for outsiders

What is observed comes first, and the version only settles what observation leaves open. When in doubt the share is
"unavailable", never 0%.
"""

import re

from dstop.collect.gpu.owners import Owner, Owners
from dstop.collect.gpu.share import Fields, Share
from dstop.collect.gpu.view import CardView

LISTS_LOCAL_PIDS_SINCE = (535, 113)
LISTS_MEMORY_SINCE = (565, 0)
SAMPLES_LOCAL_PIDS_SINCE = (570, 0)
# In readings. Searching a process's mappings holds it up for a moment.
SHORTEST_SEARCH_GAP, LONGEST_SEARCH_GAP = 5, 300


class Attribution:
    def __init__(self, driver_version: str | None, owners: Owners | None = None) -> None:
        self._version = tuple(map(int, re.findall(r"\d+", driver_version or "")))
        self._owners = owners or Owners()
        self._listed: set[int] = set()
        self._readings_since_search = LONGEST_SEARCH_GAP
        self._searches_owed = 0
        self._local_pids: dict[int, int] = {}
        self._contexts: dict[int, list[int]] = {}

    def shares(self, views: list[CardView], job_pids: list[int]) -> list[Fields]:
        """The processes, basis and note of each card's reading."""
        job = set(job_pids)
        listed = {pid for view in views for pid in (*(view.compute or ()), *view.graphics, *view.mps_clients)}
        sampled = {pid for view in views for pid in view.percents or ()}
        contained = self._owners.contained and not self._owners.wsl
        # In a container a sample's pid may be the host's, and so match some local process by chance.
        owners = self._owners.identify(listed if contained else listed | sampled, job)
        if contained and self._lists_host_pids(owners):
            return self._shares_by_host_pids(views, job, listed)

        job_is_listed = any(owner.in_job for owner in owners.values())
        if not contained:
            return [Share(view, owners).by_pid(job_is_listed=job_is_listed, wsl=self._owners.wsl) for view in views]
        return [self._share_in_container(view, owners, job_is_listed) for view in views]

    def _share_in_container(self, view: CardView, owners: dict[int, Owner], job_is_listed: bool) -> Fields:
        compute, sampled = view.compute or {}, (view.percents or {}).keys()
        all_listed = sampled <= owners.keys()
        # Side branches of older drivers translate pids too.
        translates = self._version >= LISTS_LOCAL_PIDS_SINCE or not all_listed or None in compute.values()
        if compute and translates and self._version < LISTS_MEMORY_SINCE and not (sampled and all_listed):
            # If there is a figure, it is that of the process with the same pid on the host.
            view.compute = dict.fromkeys(compute)
        return Share(view, owners).by_pid(
            job_is_listed=job_is_listed,
            outsiders_hidden=translates,
            samples_are_local=self._version >= SAMPLES_LOCAL_PIDS_SINCE,
        )

    def _lists_host_pids(self, owners: dict[int, Owner]) -> bool:
        job_is_listed = any(owner.in_job for owner in owners.values())
        strangers = [owner.name is None and not owner.in_job for owner in owners.values()]
        if self._version >= LISTS_LOCAL_PIDS_SINCE:
            return any(strangers) and not job_is_listed
        # One host pid can equal one of the job's by chance. That all of them exist here too is no chance.
        return any(strangers) or not job_is_listed

    def _shares_by_host_pids(self, views: list[CardView], job: set[int], listed: set[int]) -> list[Fields]:
        self._readings_since_search += 1
        if listed != self._listed:
            # A context is listed and mapped at slightly different moments, so a second look follows each change.
            self._listed, self._searches_owed = listed, 2
        gap = SHORTEST_SEARCH_GAP if self._searches_owed else LONGEST_SEARCH_GAP
        if listed and self._readings_since_search >= gap:
            self._readings_since_search, self._searches_owed = 0, max(0, self._searches_owed - 1)
            self._local_pids = self._owners.host_pids(job)
            self._contexts = {} if self._local_pids else self._owners.contexts(job)

        if self._local_pids:
            return [self._share_by_local_pids(view) for view in views]
        return [Share(view, {}).by_contexts(self._contexts) for view in views]

    def _share_by_local_pids(self, view: CardView) -> Fields:
        owners = {host_pid: Owner(None, True) for host_pid in self._local_pids}
        share = Share(view, owners).by_pid(job_is_listed=False)
        for process in share["processes"]:
            if process["in_job"]:
                process["pid"] = self._local_pids[process["pid"]]
        return share
