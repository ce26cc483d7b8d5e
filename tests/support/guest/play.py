"""Builds what the scenes need, and plays them in one boot."""

import compileall
import subprocess
import sys
from pathlib import Path

from tests.support.cli import ROOT
from tests.support.guest.machine import boot
from tests.support.old_kernel import build_old_kernel
from tests.support.tools import require

TIMEOUT_S = 1200


def play(folder, scenes=()):
    """Leaves NAME.jsonl.gz, NAME.json (dstop's closing report), NAME.err and NAME.status for each scene in `folder`."""
    source = Path(__file__).with_name("trainer.c")
    subprocess.run([require("gcc"), "-O1", "-static", "-pthread", source, "-o", folder / "trainer"], check=True)
    build_old_kernel(folder).replace(folder / "old_kernel.so")
    # The guest cannot write bytecode, and compiling it at each start would take most of the time.
    compileall.compile_dir(ROOT / "dstop", quiet=1)
    folder.chmod(0o777)
    stage = ["env", "-C", ROOT, sys.executable, "-m", "tests.support.guest.stage", *scenes]
    return boot(stage, folder, TIMEOUT_S)
