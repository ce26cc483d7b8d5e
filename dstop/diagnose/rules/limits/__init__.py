"""Rules about things that run out: near, by their level, or reached, by the trainer's error."""

from dstop.diagnose.rules.limits.descriptors import FdExhausted
from dstop.diagnose.rules.limits.disk import DiskFull
from dstop.diagnose.rules.limits.limit import LimitRule
from dstop.diagnose.rules.limits.shm import ShmExhausted

RULES: tuple[type[LimitRule], ...] = (ShmExhausted, DiskFull, FdExhausted)


def is_limit_error(line: str) -> bool:
    """Whether one of these rules explains the error, so that it is no ordinary crash."""
    return any(rule.is_error(line) for rule in RULES)
