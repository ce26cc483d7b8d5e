"""Rules about memory."""

from dstop.diagnose.rule import Rule

RULES: tuple[type[Rule], ...] = ()
