"""The process in which every NVML call runs.

It sends the inventory, a dict, first and whenever it changes; then (monotonic time, readings) on its own schedule.
"""

import fcntl
import os
import resource
import select
import signal
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace

from dstop._ext import nvml
from dstop.collect.gpu.channel import encode
from dstop.collect.gpu.schedule import schedule


def main(lifeline: int, requests: int, replies: int) -> None:
    _die_with_dstop(lifeline)
    # Slurm and systemd signal all processes at once, and dstop may want to record what follows.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    with open(replies, "wb") as stream:

        def send(message: object) -> None:
            stream.write(encode(message))
            stream.flush()

        try:
            _serve(requests, send)
        except Exception as error:
            send({"state": "failed", "reason": f"reading the GPUs failed: {error!r}"})
    os._exit(0)  # the library's own clean-up can hang


def _die_with_dstop(lifeline: int) -> None:
    """Have the kernel kill this process when dstop's end of the pipe closes, even inside a call that hangs.

    PR_SET_PDEATHSIG would not do: it fires when the thread that started the helper ends.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    closed_already = select.poll()
    closed_already.register(lifeline)
    if closed_already.poll(0):
        sys.exit()


def _serve(requests: int, send: Callable[[object], None]) -> None:
    try:
        simulated = nvml.load()
    except OSError as error:
        absent = str(error).startswith("libnvidia-ml.so.1: cannot open shared object file: No such file")
        reason = "no NVIDIA driver: libnvidia-ml.so.1 was not found" if absent else f"cannot load NVML: {error}"
        send({"state": "no-driver", "reason": reason})
        return
    # Said before the first call, which may never return.
    send({"simulated": simulated})

    # pynvml imports find_library and never calls it, which would cost 2 MiB.
    sys.modules["ctypes.util"] = SimpleNamespace(find_library=None)  # type: ignore[assignment]
    from dstop.collect.gpu.driver import Driver, DriverError

    try:
        driver = Driver()
        send(inventory := driver.inventory)
        for job_pids in schedule(requests):
            readings = driver.read(job_pids)
            if driver.inventory is not inventory:
                send(inventory := driver.inventory)
            send((time.monotonic(), readings))
    except DriverError as error:
        send({"state": error.state, "reason": error.reason})
