"""The screen's entry points. Call them on the main thread, with standard output on a terminal."""

from typing import TYPE_CHECKING

from dstop.feed.base import Feed
from dstop.ui.app import Dstop, Ending
from dstop.ui.controls import ControlledDashboard
from dstop.ui.look import detect

if TYPE_CHECKING:
    from dstop.collect.finder import Candidate


def show(
    feed: Feed,
    *,
    ascii_only: bool,
    no_color: bool,
    light: bool,
    replay: bool = False,
    duration_s: float | None = None,
) -> Ending:
    """Until the user quits, SIGTERM or SIGINT comes, `duration_s` has passed, or the terminal is gone."""
    look = detect(ascii_only=ascii_only, no_color=no_color, light=light)
    return _run(Dstop(ControlledDashboard(feed, look, replay=replay), duration_s))


def choose(candidates: "list[Candidate]", *, ascii_only: bool, no_color: bool, light: bool) -> int | None:
    """The pid that the user picks, if any."""
    from dstop.ui.chooser import Chooser

    chooser = Chooser(candidates, detect(ascii_only=ascii_only, no_color=no_color, light=light))
    _run(Dstop(chooser))
    return chooser.chosen


def _run(app: Dstop) -> Ending:
    ending = app.run()
    if app.failure:
        raise app.failure
    return ending or "quit"
