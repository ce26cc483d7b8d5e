"""Rules about gpu."""

from dstop.diagnose.rule import Rule

RULES: tuple[type[Rule], ...] = ()
