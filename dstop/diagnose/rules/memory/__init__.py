"""Rules about the job's memory."""

from dstop.diagnose.rule import Rule
from dstop.diagnose.rules.memory.oom_forecast import OomForecast
from dstop.diagnose.rules.memory.swap_thrash import SwapThrash

RULES: tuple[type[Rule], ...] = (SwapThrash, OomForecast)
