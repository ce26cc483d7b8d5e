"""The file that keeps a trainer's output."""

import itertools
import os
import re
import time
from pathlib import Path
from typing import BinaryIO

from dstop.errors import DstopError


def create_log(requested: str | None, command: list[str]) -> tuple[Path, BinaryIO]:
    """A new file: the one requested, or one named after the trainer and the time."""
    stem = f"dstop-{_trainer_name(command)}-{time.strftime('%Y%m%d-%H%M%S')}"
    for number in itertools.count(1):
        path = Path(requested or (f"{stem}.log" if number == 1 else f"{stem}-{number}.log"))
        try:
            return path, open(path, "xb", buffering=0)
        except FileExistsError:
            if requested:
                break
        except OSError as error:
            raise DstopError(f"cannot keep the output in {path}: {error.strerror}; choose a file with --log") from None
    raise DstopError(f"{requested} exists already, and dstop does not overwrite it; choose another --log")


def _trainer_name(command: list[str]) -> str:
    scripts = (word for word in command if word.endswith((".py", ".sh")) and " " not in word)
    modules = (after for word, after in itertools.pairwise(command) if word == "-m")
    name = os.path.basename(next(itertools.chain(scripts, modules), command[0]))
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name.removesuffix(".py").removesuffix(".sh"))[:60]
