"""Making a process see the kernel as if it were 4.4."""

import subprocess
from pathlib import Path


def build_old_kernel(folder, *, keep_pidfds=False):
    """A library for LD_PRELOAD. With `keep_pidfds` they tell when a process ends but not how, as before kernel 6.15."""
    library = Path(folder) / "old_kernel.so"
    source = Path(__file__).with_suffix(".c")
    flags = ["-shared", "-fPIC", "-O1", "-U_FORTIFY_SOURCE", f"-DKEEP_PIDFDS={int(keep_pidfds)}"]
    subprocess.run(["gcc", *flags, "-o", library, source, "-ldl"], check=True)
    return library
