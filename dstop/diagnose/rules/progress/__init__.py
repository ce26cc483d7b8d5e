"""Rules about progress."""

from dstop.diagnose.rule import Rule

RULES: tuple[type[Rule], ...] = ()
