"""Which lines of output can matter to a finding. Only these are sure to be kept from a long log."""

# Lower case. Each costs one pass over a saved log, so prefer few and general words.
NOTABLE_WORDS = (
    "error",
    "traceback",
    "exception",
    "fail",
    "fault",
    "kill",
    "signal",
    "abort",
    "terminated",
    "hangup",
    "cancelled",
    "timeout",
    "memory",
    "oom",
    "cuda",
    "gpu",
    "librar",
    "nvrm",
    "finished",
    "stopped",
    "infinite",
    "interrupt",
    "illegal",
    "exceeded",
    "timed out",
    "cudnn",
    "nvidia",
    "convolution",
    "term_",
    "space left",
    "open files",
    "ancdata",
    "shm",
)


def is_notable(line: str) -> bool:
    lowered = line.lower()
    return any(word in lowered for word in NOTABLE_WORDS)
