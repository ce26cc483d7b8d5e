"""Build the sdist and, from it, wheels that need glibc 2.17 at most. A newer symbol fails the build."""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
# The extension links to libc alone, so there is nothing to patch.
CHECK_AND_TAG = ("--plat", f"manylinux_2_17_{platform.machine()}", "--only-plat", "--strip", "--patcher", "none")
# A Python built by pyenv would leave its own folder in the wheel, as a place to look for libraries.
ENVIRONMENT = {"LDSHARED": "cc -shared"} | os.environ.copy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pythons", nargs="*", default=[sys.executable], help="a wheel is built for each (default: this)"
    )
    parser.add_argument("--out", type=Path, default=ROOT / "dist")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        run("uv", "build", "--quiet", "--sdist", "--python", sys.executable, "--out-dir", folder, ROOT)
        (sdist,) = Path(folder).glob("*.tar.gz")
        (options.out / sdist.name).write_bytes(sdist.read_bytes())
        for python in options.pythons:
            run("uv", "build", "--quiet", "--wheel", "--python", python, "--out-dir", folder, sdist)
        for wheel in Path(folder).glob("*.whl"):
            run("auditwheel", "repair", *CHECK_AND_TAG, "--wheel-dir", options.out, wheel)
    print(*sorted(options.out.glob("dstop-*")), sep="\n")


def run(module, *arguments):
    if subprocess.run([sys.executable, "-m", module, *map(str, arguments)], env=ENVIRONMENT).returncode:
        sys.exit(f"{module} failed")


if __name__ == "__main__":
    main()
