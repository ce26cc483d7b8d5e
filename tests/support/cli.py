"""Running dstop as a user does, and waiting for what it does."""

import json
import subprocess
import sys
import time
from pathlib import Path

DSTOP = str(Path(sys.executable).with_name("dstop"))
ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"


def dstop(*arguments, timeout=90, **options):
    result = subprocess.run([DSTOP, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **options)
    assert "Traceback (most recent call last):\n  File" not in result.stderr, result.stderr
    return result


def dstop_json(*arguments, **options):
    result = dstop(*arguments, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def wait_for(condition, what, timeout=60, every=0.05):
    """The condition's first true value. The limit is generous: it catches a hang, it does not time anything."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(every)
    return value
