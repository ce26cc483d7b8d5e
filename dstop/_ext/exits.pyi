PROCESS_AT: int
STATUS_AT: int

def open_pidfd(pid: int) -> int | None: ...
def pidfd_status(pidfd: int) -> int | None:
    """The wait status, once the process has been reaped, from kernel 6.15."""

def pass_only_exits(socket: int) -> None:
    """Have the kernel drop every message of the process connector but those on the end of a process."""

def start_exiting_child(code: int) -> int:
    """The pid of a child that exits at once, to try the ways of reading a status on."""
