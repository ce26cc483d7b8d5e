"""The screen inside tmux."""

import sys

from tests.support.cli import DSTOP, wait_for


def test_a_warning_flags_the_window(tmux, spawn):
    job = spawn([sys.executable, "-c", "import time; time.sleep(600)"])
    pane = tmux.start([DSTOP, "--pid", job.pid])
    tmux.wait_for(pane, "q quit")
    tmux.run("new-window", "-t", tmux.show(pane, "#{session_id}"), "cat")
    assert tmux.show(pane, "#{window_bell_flag}") == "0"
    job.kill()
    wait_for(lambda: tmux.show(pane, "#{window_bell_flag}") == "1", "the flag")
