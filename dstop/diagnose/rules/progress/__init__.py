"""Rules about the steps and the loss that the trainer reports."""

from dstop.diagnose.rule import Rule
from dstop.diagnose.rules.progress.lingering import FinishedNotExited
from dstop.diagnose.rules.progress.loss import LossNotFinite
from dstop.diagnose.rules.progress.slow_epoch import SlowEpoch
from dstop.diagnose.rules.progress.stalled import Stalled

RULES: tuple[type[Rule], ...] = (SlowEpoch, Stalled, FinishedNotExited, LossNotFinite)
