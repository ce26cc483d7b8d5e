"""The screen through a real sshd on loopback, which is cut off."""

import getpass
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support.cli import DSTOP, dstop_json, wait_for
from tests.support.processes import free_port, has_ended
from tests.support.terminal import Terminal
from tests.support.tools import require


@pytest.fixture
def ssh(spawn):
    """The start of a command that logs in to a private server, with keys made for this test."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for key in ("host", "user"):
            subprocess.run([require("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        port = free_port()
        if os.getuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # sshd insists on it when it is root
        settings = {
            "ListenAddress": f"127.0.0.1:{port}",
            "HostKey": folder / "host",
            "AuthorizedKeysFile": folder / "user.pub",
            "AuthenticationMethods": "publickey",
            "StrictModes": "no",
            "PidFile": "none",
            "SetEnv": "LANG=C.UTF-8",
        }
        options = [f"-o{name}={value}" for name, value in settings.items()]
        spawn([require("sshd"), "-D", "-f", os.devnull, "-E", folder / "log", *options])
        wait_for(lambda: (folder / "log").exists() and "listening" in (folder / "log").read_text(), "sshd")
        (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
        client = ["-F", os.devnull, "-i", folder / "user", "-oIdentitiesOnly=yes", "-oIdentityAgent=none", "-p", port]
        known = [f"-oUserKnownHostsFile={folder / 'known'}", "-oBatchMode=yes"]
        yield [require("ssh"), "-t", *client, *known, f"{getpass.getuser()}@127.0.0.1"]


@pytest.mark.parametrize("recording", [False, True])
def test_when_the_connection_drops(ssh, spawn, tmp_path, recording):
    job = spawn([sys.executable, "-c", "import time; time.sleep(600)"])
    path, pid_file = tmp_path / "run.jsonl.gz", tmp_path / "pid"
    watch = [DSTOP, "--pid", str(job.pid), "--interval", "0.2", *(["--record", str(path)] if recording else [])]
    with Terminal([*ssh, f"echo $$ > {shlex.quote(str(pid_file))}; exec {shlex.join(watch)}"], 100, 30) as terminal:
        terminal.wait_for(r"│.*[⠁-⣿]")
        terminal.resize(40, 12)
        terminal.wait_for(r"^ Memory +\d")
        terminal.type("?")
        terminal.wait_for("Help")
        remote = psutil.Process(int(pid_file.read_text()))
        terminal.process.kill()
    if recording:
        wait_for(lambda: os.readlink(f"/proc/{remote.pid}/fd/1") == os.devnull, "dstop to let go of the terminal")
        before = dstop_json("report", path)["samples"]
        wait_for(lambda: dstop_json("report", path)["samples"] > before + 3, "the recording to go on")
        assert job.poll() is None
        job.kill()
    wait_for(lambda: has_ended(remote), "dstop to end")
    if recording:
        assert dstop_json("report", path)["process"]["running"] is False
    else:
        assert job.poll() is None
