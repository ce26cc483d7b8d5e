import pytest

from dstop._ext.cgroup import Cgroup
from dstop.collect.cgroups import locate
from dstop.records.sample import CgroupCounters, Pressure
from tests.support.kernel_files import CGROUP_V1, CGROUP_V2, write_files

UNLIMITED_V2 = CGROUP_V2 | {"memory.max": "max\n", "memory.swap.max": "max\n", "cpu.max": "max 100000\n"}
UNLIMITED_V1 = CGROUP_V1 | {"memory.limit_in_bytes": "9223372036854771712\n", "cpu.cfs_quota_us": "-1\n"}


def located(tmp_path, membership, *mounts):
    """Each mount is its root, its folder below tmp_path, its type and its options."""
    lines = [f"30 20 0:9 {root} {tmp_path}/{at} rw shared:4 - {kind} none {more}\n" for root, at, kind, more in mounts]
    return locate(7, write_files(tmp_path / "proc", {"7/cgroup": membership, "self/mountinfo": "".join(lines)}))


def reader_of(cgroups):
    reader, (memory, cpu, pressure) = Cgroup(), cgroups
    reader.open(memory.folders, memory.version, cpu.folders, cpu.version, pressure)
    return reader


@pytest.fixture
def slurm_v2(tmp_path):
    """The limits are on the job, two levels above the task."""
    for level, files in {"job": CGROUP_V2, "job/step": UNLIMITED_V2, "job/step/task": UNLIMITED_V2}.items():
        write_files(tmp_path / "v2" / level, files)
    return reader_of(located(tmp_path, "0::/job/step/task\n", ("/", "v2", "cgroup2", "rw")))


def test_v2_limits_of_a_parent(slurm_v2):
    assert slurm_v2.sample() == CgroupCounters(
        memory_limit_kib=1048576,
        memory_used_kib=512000,
        cache_kib=3073,
        swap_limit_kib=2048,
        swap_used_kib=1024,
        reclaim_scans=0,
        ooms=0,
        oom_kills=0,
        cpu_limit_millicores=300,
        periods=0,
        throttled_periods=0,
        pressure=Pressure(7654, 7654, 7654),
    )


def test_the_level_with_least_room_binds_even_if_its_limit_is_higher(tmp_path, slurm_v2):
    write_files(tmp_path / "v2/job/step", {"memory.max": "800000000\n", "memory.current": "1000\n"})
    assert slurm_v2.sample().memory_limit_kib == 1048576
    write_files(tmp_path / "v2/job/step", {"memory.current": "700000000\n"})
    assert slurm_v2.sample().memory_limit_kib == 800000000 // 1024


def test_a_quick_sample_keeps_to_the_levels_that_had_limits(tmp_path, slurm_v2):
    before = slurm_v2.sample()
    write_files(tmp_path / "v2/job/step", {"memory.max": "600000000\n", "cpu.max": "10000 100000\n"})
    assert slurm_v2.sample(quick=True) == before
    after = slurm_v2.sample()
    assert (after.memory_limit_kib, after.cpu_limit_millicores) == (600000000 // 1024, 100)


def test_throttling_and_reclaim_are_counted_from_attach(tmp_path, slurm_v2):
    slurm_v2.sample()
    stat = CGROUP_V2["memory.stat"].replace("pgscan 5", "pgscan 905")
    write_files(tmp_path / "v2/job", {"cpu.stat": "nr_periods 110\nnr_throttled 49\n", "memory.stat": stat})
    sample = slurm_v2.sample()
    assert (sample.periods, sample.throttled_periods, sample.reclaim_scans) == (10, 9, 900)


def test_a_kill_in_a_sibling_is_not_the_jobs(tmp_path, slurm_v2):
    slurm_v2.sample()
    write_files(tmp_path / "v2/job", {"memory.events": "oom 2\noom_kill 2\n"})
    sample = slurm_v2.sample()
    assert (sample.ooms, sample.oom_kills) == (1, 0)


def test_a_parent_tells_of_the_kill_when_the_cgroup_is_gone(tmp_path, slurm_v2):
    slurm_v2.sample()
    for level in ("job/step/task", "job/step"):
        write_files(tmp_path / "v2" / level, dict.fromkeys(CGROUP_V2, ""))
    write_files(tmp_path / "v2/job", {"memory.events": "oom 2\noom_kill 2\n"})
    assert [(sample.ooms, sample.oom_kills) for sample in (slurm_v2.sample(), slurm_v2.sample())] == [(1, 1)] * 2


def test_moving_to_a_cgroup_with_a_past_is_no_kill(tmp_path, slurm_v2):
    slurm_v2.sample()
    other = write_files(tmp_path / "other", CGROUP_V2 | {"memory.events": "oom 50\noom_kill 50\n"})
    slurm_v2.open([other], 2, [other], 2, None)
    assert slurm_v2.sample().oom_kills == 0


def test_v1_beside_an_empty_v2(tmp_path):
    for controller in ("memory", "cpu,cpuacct"):
        write_files(tmp_path / controller / "job", CGROUP_V1)
        write_files(tmp_path / controller / "job/task", UNLIMITED_V1)
    cgroups = located(
        tmp_path,
        "5:cpuset:/\n4:memory:/job/task\n3:cpu,cpuacct:/job/task\n0::/\n",
        ("/", "cpuset", "cgroup", "rw,cpuset"),
        ("/", "memory", "cgroup", "rw,memory"),
        ("/", "cpu,cpuacct", "cgroup", "rw,cpu,cpuacct"),
        ("/", "unified", "cgroup2", "rw"),
    )
    sample = reader_of(cgroups).sample()
    assert (sample.memory_limit_kib, sample.memory_used_kib, sample.cache_kib) == (1048576, 512000, 3072)
    assert (sample.swap_limit_kib, sample.swap_used_kib, sample.cpu_limit_millicores) == (2048, 1024, 2500)
    assert (sample.ooms, sample.oom_kills, sample.pressure) == (None, 0, Pressure())


@pytest.mark.parametrize(("version", "files"), [(1, UNLIMITED_V1), (2, UNLIMITED_V2)])
def test_no_limit_is_none(tmp_path, version, files):
    reader, levels = Cgroup(), [write_files(tmp_path, files)]
    reader.open(levels, version, levels, version, None)
    sample = reader.sample()
    assert (sample.memory_limit_kib, sample.swap_limit_kib, sample.cpu_limit_millicores) == (None, None, None)


@pytest.mark.parametrize(
    ("path", "mount_root", "folders"),
    [
        ("/docker/abc", "/docker/abc", ["a b"]),
        ("/docker/abc/x", "/docker/abc", ["a b/x", "a b"]),
        ("/", "/", ["a b"]),
        ("/docker/abcd", "/docker/abc", []),
        ("/../outside", "/", []),
    ],
)
def test_only_part_of_the_tree_is_mounted_in_a_container(tmp_path, path, mount_root, folders):
    cgroups = located(tmp_path, f"4:memory:{path}\n", (mount_root, r"a\040b", "cgroup", "rw,memory"))
    assert list(cgroups.memory.folders) == [f"{tmp_path}/{folder}" for folder in folders]
    assert cgroups.found == bool(folders)
