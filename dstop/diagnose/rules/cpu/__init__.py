"""Rules about cpu."""

from dstop.diagnose.rule import Rule

RULES: tuple[type[Rule], ...] = ()
