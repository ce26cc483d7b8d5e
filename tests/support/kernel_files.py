"""Files as kernels write them, for a stand-in /proc and cgroup tree."""

from pathlib import Path

PRESSURE = "some avg10=0.00 avg60=0.00 avg300=0.00 total=7654321\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=1000\n"
MEMINFO = """\
MemTotal:       32874304 kB
MemFree:         1048576 kB
MemAvailable:    5838024 kB
Buffers:             100 kB
Cached:         13000000 kB
SwapCached:        77777 kB
SwapTotal:       8388604 kB
SwapFree:        6291452 kB
Shmem:            500000 kB
SReclaimable:         20 kB
"""
VMSTAT_4_4 = """\
nr_free_pages 262144
pswpin 10
pswpout 20
pgscan_kswapd_normal 9999
pgscan_direct_dma 1
pgscan_direct_dma32 20
pgscan_direct_normal 300
pgscan_direct_movable 4000
pgscan_direct_throttle 50000
allocstall 77
compact_stall 195
thp_fault_alloc 389
"""
VMSTAT_6_1 = """\
nr_free_pages 262144
pswpin 10
pswpout 20
allocstall_dma 0
allocstall_dma32 7
allocstall_normal 70
pgscan_direct 4321
pgscan_direct_throttle 50000
oom_kill 2
compact_stall 195
thp_fault_alloc 389
"""
STATUS_4_4 = """\
Name:\tpython
VmRSS:\t    4000 kB
VmSwap:\t     512 kB
Threads:\t3
voluntary_ctxt_switches:\t150
nonvoluntary_ctxt_switches:\t545
"""
STATUS_6_1 = STATUS_4_4 + "RssAnon:\t    3000 kB\nRssFile:\t     900 kB\nRssShmem:\t     100 kB\n"
CGROUP_V2 = {
    "memory.max": "1073741824\n",
    "memory.current": "524288000\n",
    "memory.stat": "file 9999999\ninactive_file 1048576\nactive_file 2097152\nslab_reclaimable 1024\npgscan 5\n",
    "memory.swap.max": "2097152\n",
    "memory.swap.current": "1048576\n",
    "memory.events": "low 0\nhigh 0\nmax 9\noom 1\noom_kill 1\noom_group_kill 0\n",
    "cpu.max": "30000 100000\n",
    "cpu.stat": "usage_usec 5\nnr_periods 100\nnr_throttled 40\nthrottled_usec 9\n",
    "cpu.pressure": PRESSURE,
    "memory.pressure": PRESSURE,
    "io.pressure": PRESSURE,
    "cgroup.events": "populated 1\n",
}
CGROUP_V1 = {
    "memory.limit_in_bytes": "1073741824\n",
    "memory.usage_in_bytes": "524288000\n",
    "memory.stat": "cache 9\nactive_file 1\ninactive_file 1\ntotal_inactive_file 1048576\ntotal_active_file 2097152\n",
    "memory.memsw.limit_in_bytes": "1075838976\n",
    "memory.memsw.usage_in_bytes": "525336576\n",
    "memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n",
    "cpu.cfs_quota_us": "250000\n",
    "cpu.cfs_period_us": "100000\n",
    "cpu.stat": "nr_periods 100\nnr_throttled 40\nthrottled_time 9\n",
}


def host_files(cores=2, vmstat=VMSTAT_6_1):
    lines = [f"cpu{core} 10 1 {core} 500 3 2 1 0 0 0" for core in range(cores)]
    stat = ["cpu  1000 200 300 99999 40 5 6 7 0 0", *lines, "intr 1" + " 0" * 4000, "ctxt 5", "processes 4242", ""]
    pressure = {f"pressure/{name}": PRESSURE for name in ("cpu", "memory", "io")} if vmstat == VMSTAT_6_1 else {}
    loadavg = "0.10 0.20 0.30 1/234 4321\n"
    return {"stat": "\n".join(stat), "meminfo": MEMINFO, "vmstat": vmstat, "loadavg": loadavg, **pressure}


def stat_line(pid, name="python", *, state="S", parent=1, user=50, reaped_user=0, start=1234):
    before_name = (
        f"{pid} ({name}) {state} {parent} {pid} {pid} 0 -1 4194304 900 0 8 0 {user} 7 {reaped_user} 0 20 0 3 0"
    )
    return f"{before_name} {start} 8192000 1000 18446744073709551615{' 0' * 12} 17{' 0' * 14}\n"


def process_files(pid, status=STATUS_6_1, **fields):
    files = {
        "stat": stat_line(pid, **fields),
        "status": status,
        "statm": "2000 1000 250 1 0 500 0\n",
        "io": "rchar: 1\nread_bytes: 4096\nwrite_bytes: 8192\ncancelled_write_bytes: 999424\n",
        "schedstat": "1000000 5000000 695\n",
    }
    return {f"{folder}/{name}": text for folder in (pid, f"{pid}/task/{pid}") for name, text in files.items()}


def write_files(root, files):
    """In place, so that descriptors that are held see the new text."""
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        # Truncating to nothing first would make ext4 flush the file.
        with open(path, "r+b" if path.exists() else "wb") as file:
            file.write(content if isinstance(content, bytes) else content.encode())
            file.truncate()
    return str(root)
