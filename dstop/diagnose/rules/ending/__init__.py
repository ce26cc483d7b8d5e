"""Rules about ending."""

from dstop.diagnose.rule import Rule

RULES: tuple[type[Rule], ...] = ()
