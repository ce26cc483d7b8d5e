"""GNU screen's hardcopy, from a stand-in for its client."""

import fcntl
import os
import struct
import termios

import pytest

from dstop.progress.sources.multiplexers import ScreenWindow


@pytest.mark.parametrize(("leave", "text"), [("cp", "step 7\n"), ("ln -s", None)])
def test_only_a_file_of_its_own_is_read(tmp_path, monkeypatch, leave, text):
    (tmp_path / "other").write_text("step 7\n")
    (tmp_path / "screen").write_text(f'#!/bin/sh\nfor last; do :; done\n/bin/{leave} {tmp_path}/other "$last"\n')
    (tmp_path / "screen").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    controller, terminal = os.openpty()
    with open(controller), open(terminal):
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
        window = ScreenWindow(os.getpid(), os.ttyname(terminal), {"STY": "1.job", "WINDOW": "0"})
        assert window.capture(10) == text
