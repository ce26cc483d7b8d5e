"""What Python, shells, launchers, schedulers and the kernel print when a job ends. The first wording that fits wins."""

from dstop.diagnose.rules.clues.kind import Kind, Wording

# As strsignal(3) has them.
SIGNAL_WORDS = {
    "Killed": "SIGKILL",
    "Terminated": "SIGTERM",
    "Hangup": "SIGHUP",
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "CPU time limit exceeded": "SIGXCPU",
}
_SIGNAL = rf"(?P<signal>{'|'.join(SIGNAL_WORDS)})"
_PID = r"(?P<pid>\d{1,9})"

_KERNEL = (
    Wording(Kind.KERNEL_OOM, ("Killed process ",), rf"process {_PID}(?:, UID \d{{1,10}},)? \((?P<name>.{{1,64}}?)\)"),
    Wording(Kind.OOM_SCOPE, ("oom-kill:constraint", "ut of memory: Kill process")),
)
_SCHEDULERS = (
    Wording(Kind.SCHEDULER_OOM, ("kill event",), r"Detected [1-9]\d{0,5} oom[-_]kill"),
    Wording(Kind.SCHEDULER_OOM, ("Exceeded job memory limit", "TERM_MEMLIMIT")),
    Wording(Kind.SCHEDULER_OOM, ("exceeded memory limit",), r"being killed"),
    Wording(Kind.SCHEDULER_OOM, (": Out Of Memory",), r"srun: error: "),
    Wording(Kind.SCHEDULER_OOM, ("OOMKilled",), r'Reason: {1,20}OOMKilled|OOMKilled": true'),
    Wording(Kind.TIME_LIMIT, ("DUE TO TIME LIMIT", "job killed: walltime", "TERM_RUNLIMIT")),
    Wording(Kind.STOPPED, ("CANCELLED AT",), r"CANCELLED AT \S{1,30}(?: DUE (?:TO|to) (?P<reason>[A-Za-z ]{1,40}))?"),
    Wording(Kind.STOPPED, ("srun: error: ",), r"tasks? [\d,-]{1,40}: (?P<signal>Killed|Terminated)"),
)
_LAUNCHERS = (
    Wording(Kind.COLLECTIVE_TIMEOUT, ("caught collective operation timeout",), r"Timeout\(ms\)=(?P<ms>\d{1,12})|$"),
    Wording(Kind.COLLECTIVE_TIMEOUT, ("Timed out waiting",), r"waiting (?P<ms>\d{1,12})ms for (?:send|recv)"),
    Wording(Kind.SIGNAL, ("is killed by signal",), rf"\(pid {_PID}\) is killed by signal: {_SIGNAL}"),
    Wording(Kind.SIGNAL, ("failed (exitcode",), rf"exitcode: -(?P<signal>\d\d?)\)(?:.{{0,40}}pid: {_PID})?"),
    Wording(Kind.SIGNAL, ("SignalException",), r"got signal: (?P<signal>\d\d?)"),
    Wording(Kind.SIGNAL, ("terminated with signal", "died with <Signals"), r"(?P<signal>SIG[A-Z]{2,6})"),
    Wording(Kind.FAILURE, ("failed (exitcode", "Exited with exit code", "] Check failed: ")),
)
# In bash's report on a line of a script or on a background job, in faulthandler's, alone, or glued to a progress line.
_REPORTED = rf"(?:line \d{{1,6}}: {{1,6}}{_PID} |^\[\d{{1,4}}\][+-]? {{1,6}}|Fatal Python error: ){_SIGNAL}"
_ALONE = rf"(?:^|[\d\]|)%]|\d:|/step) {{0,200}}{_SIGNAL}(?: \(core dumped\))? {{0,200}}$"
_SHELLS = (
    Wording(Kind.SIGNAL, tuple(SIGNAL_WORDS), _REPORTED),
    Wording(Kind.SIGNAL, tuple(SIGNAL_WORDS), _ALONE),
    Wording(
        Kind.SIGNAL,
        (" killed ", " segmentation fault ", " terminated ", " hangup "),
        rf"^(?:zsh:|\[\d{{1,4}}\][ +-]{{1,6}}{_PID}) (?i:{_SIGNAL})",
    ),
)
_PYTHON = (
    Wording(Kind.TRIAL_FINISHED, ("Dummy run finished",)),
    Wording(Kind.FINISHED, ("FINISHED optimization", "`Trainer.fit` stopped")),
    Wording(Kind.FAILURE, ("Fatal Python error",)),
    Wording(Kind.SIDE_TRACEBACK, ("Exception ignored", "Exception in thread", "--- Logging error", "Error in atexit")),
    Wording(Kind.TRACEBACK, ("Traceback (most recent call last)",)),
    Wording(
        Kind.EXCEPTION,
        ("Error", "Exception", "Interrupt"),
        r"(?<![^\s\]|])(?<!raise )(?<!except )"
        r"(?P<line>(?P<name>[\w.]{0,120}(?:Error|Exception|Interrupt))(?::.{0,400}| {0,200}$))",
    ),
    Wording(Kind.PYTORCH, ("torch", "LOCAL_RANK", "NCCL")),
)

WORDINGS = (*_KERNEL, *_SCHEDULERS, *_LAUNCHERS, *_SHELLS, *_PYTHON)
