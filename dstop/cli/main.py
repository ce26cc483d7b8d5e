"""The entry point: run one command, and turn its errors into a line and a status."""

import errno
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from dstop.cli.parser import parse
from dstop.errors import DstopError
from dstop.text import printable

# The reader has what it wanted, as with `| head`, or the terminal is gone.
_READER_LEFT = (errno.EPIPE, errno.EIO)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main(arguments: Sequence[str] | None = None) -> int:
    _open_closed_streams()
    status = 0
    try:
        options = parse(sys.argv[1:] if arguments is None else arguments)
        _import_msgspec_alone()
        status = import_module(f"dstop.cli.{options.command or 'watch'}").run(options)
        sys.stdout.flush()
    except DstopError as error:
        status = _fail(error)
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except OSError as error:
        if error.errno in _NO_ROOM:
            status = _fail(DstopError(f"cannot write the output: {error.strerror}"))
        elif error.errno not in _READER_LEFT:
            raise
    _drop_unwritable_output()
    return status


def _import_msgspec_alone() -> None:
    """Given the chance it imports typing_extensions, and so inspect: 2 MiB and 20 ms for nothing that dstop uses."""
    if "typing_extensions" in sys.modules:
        return
    sys.modules["typing_extensions"] = None  # type: ignore[assignment]
    try:
        import_module("msgspec")
    finally:
        del sys.modules["typing_extensions"]


def _open_closed_streams() -> None:
    """Otherwise the next file to be opened, such as a recording, would get the descriptor and what is printed."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode))


def _fail(error: DstopError) -> int:
    with suppress(OSError):
        print(f"dstop: {printable(str(error))}", file=sys.stderr)
    return error.exit_status


def _drop_unwritable_output() -> None:
    """Python would try it again at exit, complain, and change the status to 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
