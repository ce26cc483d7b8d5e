"""Real torchrun on the CPU."""

import contextlib

import psutil

from tests.support.cli import wait_for
from tests.support.tools import require
from tests.support.trainers import modern_python, trainer_environment


@contextlib.contextmanager
def torchrun(spawn, script, ranks, is_ready, **options):
    """The launcher's process, once `is_ready()` holds."""
    # Its rendezvous listens on every address, so it gets a network with nothing but loopback.
    command = [require("unshare"), "--user", "--map-root-user", "--net"]
    command += ["sh", "-c", '"$0" link set lo up && exec "$@"', require("ip")]
    command += [modern_python().with_name("torchrun"), f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", script.name]
    environment = trainer_environment(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    launcher = spawn(command, cwd=script.parent, env=environment, **options)
    descendants = set()

    def has_settled():
        settled = launcher.poll() is not None or is_ready()
        with contextlib.suppress(psutil.NoSuchProcess):
            descendants.update(psutil.Process(launcher.pid).children(recursive=True))
        return settled

    try:
        wait_for(has_settled, "the ranks", timeout=400, every=0.5)
        assert launcher.poll() is None
        yield launcher
    finally:
        # Each rank has a session of its own, which `spawn` does not reach.
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
