"""Which process the user means."""

import argparse
import sys

from dstop.errors import DstopError
from dstop.text import printable, shorten


def resolve_target(options: argparse.Namespace, *, may_ask: bool) -> tuple[int, str | None] | None:
    """The pid and, for a Slurm job, its output file. None if the user left the list without choosing."""
    if options.pid is not None:
        return options.pid, None
    if options.job is not None:
        from dstop.collect.slurm import find_slurm_job

        job = find_slurm_job(options.job)
        return job.pid, job.output

    from dstop.collect.finder import find_trainers

    candidates = find_trainers()
    if not candidates:
        raise DstopError("found no training job; name one with --pid N, or try `dstop demo`")
    if len(candidates) == 1:
        return candidates[0].pid, None
    if may_ask:
        from dstop.ui.launch import choose

        pid = choose(candidates, ascii_only=options.ascii, no_color=options.no_color, light=options.light)
        return None if pid is None else (pid, None)
    for candidate in candidates:
        print(f"{candidate.pid:>8}  {shorten(printable(' '.join(candidate.command)), 100)}", file=sys.stderr)
    raise DstopError(f"found {len(candidates)} jobs; name one with --pid N")
