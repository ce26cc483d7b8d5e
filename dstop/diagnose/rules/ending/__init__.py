"""How the job ended."""

from dstop.diagnose.rule import Rule
from dstop.diagnose.rules.ending.rule import Ending

RULES: tuple[type[Rule], ...] = (Ending,)
