"""The entry point: run one command, and turn its errors into a line and a status."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from dstop.cli.parser import parse
from dstop.errors import DstopError
from dstop.text import printable


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = parse(sys.argv[1:] if arguments is None else arguments)
        status: int = import_module(f"dstop.cli.{options.command or 'watch'}").run(options)
        sys.stdout.flush()
    except DstopError as error:
        print(f"dstop: {printable(str(error))}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader has what it wanted, as with `| head`. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status
