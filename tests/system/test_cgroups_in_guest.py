"""Real cgroups of both versions, the process connector and the kernel's log, as root on Debian's kernel."""

import sys

import msgspec
import pytest

from dstop.records import Record
from dstop.records.facts import KernelLine
from dstop.records.sample import Sample
from tests.support.cli import ROOT
from tests.support.guest.limits import LIMIT_MIB, MILLICORES
from tests.support.guest.machine import boot


@pytest.mark.timeout(600)
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_oom_kill_under_a_parents_limit_is_read_after_the_job_is_gone(tmp_path, version):
    command = ["env", "-C", ROOT, sys.executable, "-m", "tests.support.guest.limits", version]
    *records, end = msgspec.json.decode(boot(command, tmp_path, 300), type=list[Record])

    (cgroup,) = (record.cgroup for record in records if isinstance(record, Sample))
    assert (cgroup.memory_limit_kib, cgroup.swap_limit_kib) == (LIMIT_MIB * 1024, 0)
    assert (cgroup.cpu_limit_millicores, cgroup.oom_kills) == (MILLICORES, 0)
    assert cgroup.cache_kib <= cgroup.memory_used_kib < cgroup.memory_limit_kib

    assert (end.signal, end.worker, end.host_oom_kills, end.cgroup_oom_kills) == ("SIGKILL", False, 1, 1)
    assert end.method in ("connector", "pidfd")
    assert bool(end.cgroup_ooms) == (version == "v2")
    assert any(f"Killed process {end.pid} " in record.text for record in records if isinstance(record, KernelLine))
