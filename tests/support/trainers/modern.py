"""Today's trainers, on PyTorch. Keras needs KERAS_BACKEND=torch, which `trainer_environment` sets."""

import sys

from tests.support.trainers.install import installed, pip_install, run

TORCH = "torch==2.13.0"
PACKAGES = ("keras", "lightning", "rich", "tqdm", "transformers", "accelerate")


def modern_python():
    return installed("modern", (TORCH, PACKAGES), _build) / "bin" / "python"


def _build(folder):
    run(sys.executable, "-m", "venv", folder)
    pip_install(folder, TORCH)
    pip_install(folder, TORCH, *PACKAGES)
