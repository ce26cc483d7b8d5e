"""Pressing Tab in real shells."""

import os
from pathlib import Path

import pytest

from tests.support.cli import DSTOP
from tests.support.tools import require

SHELLS = {
    "bash": (["--norc", "--noprofile"], 'eval "$(dstop completion bash)"'),
    "zsh": (["-f"], 'autoload -U compinit; compinit -u -D; eval "$(dstop completion zsh)"'),
}
COMPLETIONS = [
    ("dstop repl", "dstop replay"),
    ("dstop --prome", "dstop --prometheus"),
    ("dstop --fail-on cr", "dstop --fail-on critical"),
    ("dstop report --mark", "dstop report --markdown"),
    ("dstop report nig", "dstop report night.jsonl.gz"),
    ("dstop run --on-f", "dstop run --on-finding"),
]


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_choices_and_files(shell, tmux, tmp_path):
    flags, set_up = SHELLS[shell]
    (tmp_path / "night.jsonl.gz").touch()
    path = f"PATH={Path(DSTOP).parent}:{os.environ['PATH']}"
    pane = tmux.start(["env", path, "HISTFILE=/dev/null", require(shell), *flags], folder=tmp_path)
    tmux.keys(pane, f"{set_up}; PS1='> '; echo ready $?", "Enter")
    tmux.wait_for(pane, r"^ready 0$")
    for typed, completed in COMPLETIONS:
        tmux.keys(pane, typed, "Tab")
        tmux.wait_for(pane, f"^> {completed}", timeout=20)
        tmux.keys(pane, "C-u")
