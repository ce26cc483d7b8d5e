"""What /proc tells of a process's command and files. One that is gone, or another user's, gives empty answers."""

import os
import re
import stat
import time
from typing import BinaryIO, NamedTuple

_WRITE_CALLS = re.compile(rb"syscw: (\d+)")


class Kin(NamedTuple):
    parent: int
    session: int
    terminal: int  # the controlling terminal's device number
    started_unix: float


def open_regular(path: str) -> BinaryIO:
    """Open a regular file and nothing else: even to open a pipe or terminal for reading disturbs its users."""
    handle = os.open(path, os.O_PATH)
    try:
        if not stat.S_ISREG(os.fstat(handle).st_mode):
            raise OSError(0, "not a regular file")
        return open(f"/proc/self/fd/{handle}", "rb")
    finally:
        os.close(handle)


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):
        return None


def target_of(link: str) -> str:
    try:
        return _text(os.readlink(os.fsencode(link)))
    except OSError:
        return ""


def inside(pid: int, path: str) -> str:
    """Our name for what the process calls `path`: it has a folder, and perhaps a root, of its own."""
    return f"/proc/{pid}/root{path}" if path.startswith("/") else f"/proc/{pid}/cwd/{path}"


def numbered(folder: str) -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(folder) if name.isdigit())
    except OSError:
        return []


def open_files(pid: int) -> dict[str, str]:
    """Each descriptor's link in /proc, and what it points to."""
    links = (f"/proc/{pid}/fd/{descriptor}" for descriptor in numbered(f"/proc/{pid}/fd"))
    return {link: target_of(link) for link in links}


def event_files(pid: int) -> dict[str, str]:
    """The open files that are TensorBoard's and that the process writes."""
    files = open_files(pid).items()
    return {link: name for link, name in files if "tfevents" in os.path.basename(name) and is_written(link)}


def is_written(link: str) -> bool:
    """A descriptor's link has the permissions that it was opened with."""
    try:
        return bool(os.lstat(link).st_mode & stat.S_IWUSR)
    except OSError:
        return False


def command_of(pid: int) -> list[str]:
    return _text(_read(f"/proc/{pid}/cmdline")).removesuffix("\0").split("\0")


def environment_of(pid: int) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in _text(_read(f"/proc/{pid}/environ")).split("\0"))
    return {name: value for name, _, value in pairs}


def kin_of(pid: int) -> Kin | None:
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if len(fields) < 20:
        return None
    age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK")
    return Kin(int(fields[1]), int(fields[3]), int(fields[4]), time.time() - age_s)


def write_calls(pid: int, thread: int | None = None) -> int | None:
    found = _WRITE_CALLS.search(_read(f"/proc/{pid}/io" if thread is None else f"/proc/{pid}/task/{thread}/io"))
    return int(found[1]) if found else None


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def _text(raw: bytes) -> str:
    # These words end up in records, and JSON has no room for lone surrogates.
    return raw.decode(errors="replace")
