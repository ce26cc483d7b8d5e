"""Rules about limits."""

from dstop.diagnose.rule import Rule

RULES: tuple[type[Rule], ...] = ()
