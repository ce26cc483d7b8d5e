"""small-batch: a batch of one or two leaves most of a GPU unused. DeepSpeech's default is 1."""

from dstop import text
from dstop.diagnose.rule import Rule
from dstop.diagnose.rules.advice import batch_setting, with_batch_size
from dstop.diagnose.rules.gpu import cards
from dstop.diagnose.thresholds import gpu as limits
from dstop.records.finding import Finding, Severity
from dstop.timeline.timeline import Timeline

SUGGESTED_BATCH = 16


class SmallBatch(Rule):
    period_s = 10.0
    raise_after_s = limits.SMALL_BATCH_AFTER_S
    clear_after_s = limits.STARVED_CLEAR_S
    at_a_glance = True
    ends_with_job = True

    def check(self, timeline: Timeline) -> list[Finding]:
        phase = timeline.epochs.current
        if phase is None or phase.kind != "train" or not phase.steps or not timeline.gpus.cards:
            return []
        setting = batch_setting(timeline)
        if setting is None or setting[1] > limits.SMALL_BATCH:
            return []
        flag, size = setting
        evidence = [f"The job runs with {with_batch_size(flag, size)}."]
        working = cards.working_cards(timeline)
        if working:
            loads = [cards.recent(card, "percent", timeline, limits.WORKING_WINDOW_S) for card in working]
            percent = max((load for load in loads if load is not None), default=None)
            if percent is None or percent >= limits.SMALL_BATCH_PERCENT or not cards.is_stepping(timeline):
                return []
            summary = f"batch size {size} likely keeps the GPU at {text.percent(percent)}"
            evidence.append(f"Its busiest card is {text.percent(percent)} busy while it takes steps.")
        elif any(card.latest.job_percent is None for card in timeline.gpus.cards.values()):
            return []
        else:
            summary = f"batch size {size} is likely too small to keep a GPU busy"
        advice = f"Try {with_batch_size(flag, SUGGESTED_BATCH)}, and double it for as long as the GPU's memory allows."
        severity: Severity = "warning" if working else "info"
        return [Finding("small-batch", severity, summary, tuple(evidence), advice, brief=f"batch size is only {size}")]
