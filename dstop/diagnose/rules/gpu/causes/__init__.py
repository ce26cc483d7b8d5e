"""Why a job is not on a GPU. Each module looks for one cause; the first that applies is the one that is shown."""

from dstop.diagnose.rules.gpu.causes import cpu_only_build, hidden, init_failed, library_missing

CAUSES = (cpu_only_build, hidden, library_missing, init_failed)
