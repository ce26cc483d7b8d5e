"""What a command line says about the part that a process plays."""

import os
import re
from collections.abc import Sequence

SHELLS = frozenset({"sh", "bash", "dash", "ash", "zsh", "ksh", "csh", "tcsh", "fish", "slurm_script"})
# Programs that start the trainer and wait for it.
WRAPPERS = SHELLS | {
    *("time", "timeout", "nohup", "env", "nice", "setsid", "stdbuf", "flock", "xargs", "make", "script", "strace"),
    *("sudo", "su", "runuser", "unshare", "tini", "dumb-init", "docker-init", "starter", "starter-suid", "dstop"),
    *("conda", "mamba", "micromamba", "uv", "poetry", "pipenv", "pixi", "srun", "slurmstepd"),
}
# Programs that start one trainer for each rank.
LAUNCHERS = frozenset(
    {
        *("torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate", "accelerate-launch"),
        *("deepspeed", "deepspeed.launcher.launch", "horovodrun"),
        *("mpirun", "mpiexec", "mpiexec.hydra", "hydra_pmi_proxy", "orterun", "orted", "prterun", "prted"),
    }
)
# Programs that stand beside a trainer in a script, and are never it.
UTILITIES = frozenset({"tee", "sleep", "cat", "tail", "grep", "sed", "awk", "ts", "watch", "nvidia-smi", "tensorboard"})

_PYTHON = re.compile(r"(?:python|pypy)[\d.]*[mt]?")
_OPTIONS_WITH_VALUE = ("-W", "-X", "-o", "-O", "--check-hash-based-pycs")
_MODULE_OPTION = re.compile(r"-[bBdEiIOqsSuv]*m(.*)", re.DOTALL)
_CODE_OPTION = re.compile(r"-[a-zA-Z]*c")


def program(command: Sequence[str]) -> str:
    """The file that runs. A login shell's starts with a dash, and a process that set its title has one word."""
    if not command:
        return ""
    first = command[0].split(" ")[0] if len(command) == 1 and not command[0].startswith("/") else command[0]
    return os.path.basename(first).lstrip("-").rstrip(":")


def is_python(command: Sequence[str]) -> bool:
    return _PYTHON.fullmatch(program(command)) is not None


def name(command: Sequence[str]) -> str:
    """The script or module, else the program."""
    python = is_python(command)
    if not python and program(command) not in SHELLS:
        return program(command)
    words = iter(command[1:])
    for word in words:
        if python and (module := _MODULE_OPTION.fullmatch(word)):
            return module[1] or next(words, program(command))
        if word == "-" or _CODE_OPTION.fullmatch(word):
            break
        if not word.startswith("-"):
            return os.path.basename(word.rstrip("/")) or program(command)
        if word in _OPTIONS_WITH_VALUE and not (python and word == "-O"):
            next(words, None)
    return program(command)


def is_wrapper(command: Sequence[str]) -> bool:
    return program(command) in WRAPPERS or (is_python(command) and name(command) in WRAPPERS)


def is_launcher(command: Sequence[str]) -> bool:
    return name(command) in LAUNCHERS


def is_utility(command: Sequence[str]) -> bool:
    return name(command) in UTILITIES


def is_from_multiprocessing(command: Sequence[str]) -> bool:
    """A spawned worker, a fork server or a resource tracker: its command says nothing of the job."""
    return any(word.startswith("from multiprocessing.") for word in command[1:6])


def is_monitor(command: Sequence[str]) -> bool:
    """A dstop, or the srun that starts one, unless it has the trainer below it."""
    words = [os.path.basename(word) for word in command]
    is_dstop = name(command) == "dstop" or (program(command) == "srun" and "dstop" in words)
    return is_dstop and "run" not in words and "demo" not in words
