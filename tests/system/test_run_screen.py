"""`dstop run` with its screen, in a real terminal."""

import shlex

import pytest

from tests.support.cli import DSTOP, wait_for
from tests.support.reading import bar

# Its wait is bounded, so that it does not stay behind when a test fails.
TRAINER = (
    f"echo loading the data; echo '{bar(3, 17)}'; for i in $(seq 900); do [ -e go ] || sleep 0.1; done; "
    "seq 100000; exit 4"
)


@pytest.fixture
def pane(tmux, tmp_path):
    command = shlex.join([DSTOP, "run", "--log", "log", "--", "sh", "-c", TRAINER])
    pane = tmux.start(f"{command}; echo status $?; sleep 99", folder=tmp_path)
    tmux.wait_for(pane, r"epoch 3.*step 17")
    return pane


def let_finish(folder):
    (folder / "go").touch()
    wait_for(lambda: (folder / "log").read_text().endswith("\n100000\n"), "the trainer's last line in its log")


@pytest.mark.parametrize("key", ["q", "C-c"])
def test_quitting_leaves_the_trainer_and_says_how_to_come_back(tmux, pane, tmp_path, key):
    tmux.keys(pane, key)
    pid = tmux.wait_for(pane, r"dstop --pid (\d+)\nstatus 0")[1]
    tmux.wait_for(tmux.start([DSTOP, "--pid", pid]), r"epoch 3.*step 17")
    let_finish(tmp_path)


def test_a_lost_terminal_leaves_the_trainer(tmux, pane, tmp_path):
    tmux.close()
    let_finish(tmp_path)


def test_the_output_is_shown_and_the_status_passed_on(tmux, pane, tmp_path):
    tmux.keys(pane, "o")
    tmux.wait_for(pane, "loading the data")
    let_finish(tmp_path)
    tmux.wait_for(pane, r"(code|status) 4")
    tmux.keys(pane, "o", "q")
    tmux.wait_for(pane, r"output is in log\nstatus 4")
