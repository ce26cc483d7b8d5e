"""Next steps that several rules give."""

import re
import shlex
from itertools import pairwise

from dstop import text
from dstop.timeline.timeline import Timeline

LONGEST_COMMAND = 100

_BATCH_FLAG = re.compile(r"--?(?:per[-_]device[-_])?(?:train[-_])?batch[-_]?size|--batch|--bs")


def batch_setting(timeline: Timeline) -> tuple[str | None, int] | None:
    """The flag that sets the job's batch size, and its value."""
    plan = timeline.epochs.plan
    if plan and plan.batch_size and plan.batch_size > 0:
        return plan.batch_flag, plan.batch_size
    words = [part for word in timeline.facts.job.command for part in word.split("=", 1)] if timeline.facts else []
    for flag, value in reversed(list(pairwise(words))):
        if _BATCH_FLAG.fullmatch(flag) and re.fullmatch(r"[1-9][0-9]{0,8}", value):
            return flag, int(value)
    return None


def with_batch_size(flag: str | None, size: int) -> str:
    return f"`{quoted(flag)} {size}`" if flag else f"a batch size of {size}"


def smaller_batch(timeline: Timeline) -> str:
    """A sentence without its full stop."""
    setting = batch_setting(timeline)
    if setting is None:
        return "Lower the batch size"
    flag, size = setting
    if size == 1:
        return "The batch size is 1 already, so drop the longest samples or shrink the model"
    return f"Lower the batch size from {size}: {with_batch_size(flag, size // 2)}"


def quoted(word: str) -> str:
    """A recording has `~` for the home folder, which a shell expands only outside quotes."""
    word = text.printable(word)
    return "~/" + shlex.quote(word[2:]) if word.startswith("~/") else shlex.quote(word)


def job_command(timeline: Timeline) -> str:
    """The job's command as it would be typed, or a stand-in where that is unknown or long."""
    command = " ".join(map(quoted, timeline.facts.job.command)) if timeline.facts else ""
    return command if 0 < len(command) <= LONGEST_COMMAND else "YOUR-COMMAND"


def use_less_memory(timeline: Timeline) -> str:
    return f"{smaller_batch(timeline)}. See what else holds memory: `ps -eo pid,user,rss,comm --sort=-rss | head`."
