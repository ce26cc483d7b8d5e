"""`dstop run -- COMMAND`: start a trainer and watch it."""

import argparse
import signal
import sys

from dstop.cli.output import say
from dstop.cli.watch import has_screen, watch
from dstop.errors import UsageError
from dstop.launch.trainer import Trainer
from dstop.progress.parser import OutputParser
from dstop.recording.writer import Recorder


def run(options: argparse.Namespace) -> int:
    command = options.trainer[1:] if options.trainer[:1] == ["--"] else options.trainer
    if not command:
        raise UsageError("name the trainer to start, as in: dstop run -- python train.py")
    if options.pid or options.job:
        raise UsageError("run starts a trainer; to watch one that is running, leave out `run`")
    _check_before_start(options)

    screen = has_screen(options)
    trainer = Trainer(command, options.log, pass_through=not screen)
    try:
        if not screen:
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda received, _: trainer.send_signal(received))
        own_status = watch(
            options,
            trainer.pid,
            source_log=str(trainer.log),
            exit_status=trainer.exit_status,
            on_signal=trainer.send_signal,
            report_to=sys.stderr,
        )
    finally:
        status = trainer.exit_status()
        _take_leave(trainer, status)
    if status:
        return status if status > 0 else 128 - status
    return own_status


def _check_before_start(options: argparse.Namespace) -> None:
    """What would stop the watch should stop dstop before there is a trainer to leave behind."""
    OutputParser(options.progress_regex)
    if options.record is not None:
        Recorder(options.record, "trainer").close()  # which removes a file that got no record
    if options.prometheus:
        from dstop.export.prometheus import check_address

        check_address(*options.prometheus)


def _take_leave(trainer: Trainer, status: int | None) -> None:
    if trainer.log_error:
        say(f"{trainer.log} lacks some of the output: {trainer.log_error}")
    if status is None:
        say(f"the trainer is still running, with its output in {trainer.log}")
        say(f"to watch it again: dstop --pid {trainer.pid}")
    else:
        say(f"the trainer's output is in {trainer.log}")
