"""What the causes share."""

from typing import NamedTuple

from dstop.records.framework import Framework
from dstop.timeline.timeline import Timeline


class Cause(NamedTuple):
    id: str
    words: str  # they follow "not on the GPU: "
    brief: str
    evidence: tuple[str, ...]
    advice: str


def framework_name(framework: Framework | None) -> str:
    if framework is None or framework.name is None:
        return "the job"
    return f"{framework.name} {framework.version}" if framework.version else framework.name


def machine_has_gpu(timeline: Timeline) -> bool:
    inventory, framework = timeline.gpus.inventory, timeline.framework
    has_driver = inventory is not None and (bool(inventory.devices) or inventory.state == "mismatch")
    return has_driver or bool(framework and framework.nvidia_cards)


def job_variable(timeline: Timeline, name: str) -> str | None:
    return timeline.facts.job.environment.get(name) if timeline.facts else None
