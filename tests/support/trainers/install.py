"""Building a folder in the cache once, however many processes ask for it."""

import fcntl
import os
import shutil
import subprocess
import sys

from tests.support.tools import CACHE


def installed(name, recipe, build):
    """The cache's folder `name`, which `build(folder)` makes unless it was finished from the same recipe."""
    folder = CACHE / name
    stamp = folder / ".recipe"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != repr(recipe):
            print(f"Installing {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            build(folder)
            stamp.write_text(repr(recipe))
    return folder


def run(*command):
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr, env=trainer_environment())


def pip_install(environment, *arguments):
    run(environment / "bin" / "python", "-m", "pip", "install", "--quiet", *arguments)


def trainer_environment(**changes):
    """The environment of a user's shell: output is buffered as usual, and no terminal multiplexer is inherited."""
    dropped = ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "PYTHONPATH", "TMUX", "TMUX_PANE", "STY", "WINDOW")
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    return kept | {"KERAS_BACKEND": "torch"} | changes
