"""Whether the job is on a GPU, and what holds it back there."""

from dstop.diagnose.rule import Rule
from dstop.diagnose.rules.gpu.contended import GpuContended
from dstop.diagnose.rules.gpu.fault import GpuFault
from dstop.diagnose.rules.gpu.idle import GpuIdle
from dstop.diagnose.rules.gpu.mismatch import GpuMismatch
from dstop.diagnose.rules.gpu.not_used import GpuNotUsed
from dstop.diagnose.rules.gpu.out_of_memory import GpuOutOfMemory
from dstop.diagnose.rules.gpu.small_batch import SmallBatch
from dstop.diagnose.rules.gpu.starved import GpuStarved
from dstop.diagnose.rules.gpu.throttled import GpuThrottled

RULES: tuple[type[Rule], ...] = (
    GpuNotUsed,
    GpuContended,
    GpuStarved,
    GpuThrottled,
    GpuFault,
    GpuMismatch,
    GpuIdle,
    SmallBatch,
    GpuOutOfMemory,
)
