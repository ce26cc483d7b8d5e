"""Starting and ending the helper, from dstop's side."""

import contextlib
import fcntl
import os
import subprocess
import sys
from importlib.util import find_spec
from typing import Any

import dstop
from dstop.collect.gpu.channel import Receiver, encode

# Without `site` it starts sooner and smaller, so it is told where to find dstop and pynvml.
_PROGRAM = (
    "import sys; sys.path += sys.argv[4:]; from dstop.collect.gpu.helper import main; main(*map(int, sys.argv[1:4]))"
)
EXIT_WAIT_S = 0.05


class HelperProcess:
    """No method waits for the helper, bar a moment to reap it."""

    def __init__(self) -> None:
        with contextlib.ExitStack() as their_ends, contextlib.ExitStack() as our_ends:
            lifeline, _ = _pipe(their_ends, our_ends)  # our end is only ever closed
            requests, self._requests = _pipe(their_ends, our_ends)
            self.replies, replies = _pipe(our_ends, their_ends)
            descriptors = (lifeline, requests, replies)
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _PROGRAM, *map(str, descriptors), *_import_path()],
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,  # the library may print
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # out of reach of the terminal's signals
            )
            self._our_ends = our_ends.pop_all()
        os.set_blocking(self._requests, False)
        os.set_blocking(self.replies, False)
        self._receiver = Receiver(self.replies)

    def send(self, message: Any) -> None:
        """One message at a time fits the pipe. If the helper has died, `receive` tells."""
        with contextlib.suppress(OSError):
            os.write(self._requests, encode(message))

    def receive(self) -> list[Any]:
        """Raises EOFError once the helper has ended."""
        return self._receiver.receive()

    def status(self) -> int | None:
        """As Popen.returncode. A process that is stuck in the kernel cannot end yet, and is not waited for."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_WAIT_S)
        return self._process.returncode

    def close(self) -> None:
        self._process.kill()
        self._our_ends.close()
        self.status()


def _pipe(reader: contextlib.ExitStack, writer: contextlib.ExitStack) -> tuple[int, int]:
    read_end, write_end = map(_above_standard_streams, os.pipe())
    reader.callback(os.close, read_end)
    writer.callback(os.close, write_end)
    return read_end, write_end


def _above_standard_streams(descriptor: int) -> int:
    """If dstop was started with one closed, a pipe takes its number, and the helper would find /dev/null there."""
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(descriptor)


def _import_path() -> list[str]:
    pynvml = find_spec("pynvml")
    files = [os.path.dirname(dstop.__file__), *([pynvml.origin] if pynvml and pynvml.origin else [])]
    return [os.path.dirname(file) for file in files]
