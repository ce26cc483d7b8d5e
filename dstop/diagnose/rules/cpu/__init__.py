"""Rules about the job's CPU time and its waits for storage."""

from dstop.diagnose.rule import Rule
from dstop.diagnose.rules.cpu.contended import CpuContended
from dstop.diagnose.rules.cpu.io_bound import IoBound
from dstop.diagnose.rules.cpu.sys_time import SysTimeSpike
from dstop.diagnose.rules.cpu.throttled import CpuThrottled

RULES: tuple[type[Rule], ...] = (SysTimeSpike, CpuThrottled, CpuContended, IoBound)
