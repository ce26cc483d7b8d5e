"""Programs that the system tests need."""

import os
import shutil
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dstop-tests"


def require(program):
    """A missing program fails the test: a skip would hide that nothing was checked."""
    path = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    assert path, f"{program} is not installed; .ci/install shows how to get it"
    return path
