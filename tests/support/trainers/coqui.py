"""Coqui STT 1.4.0, which is DeepSpeech's training code under its later name, on tensorflow-gpu 1.15.2."""

import csv
import os
import random
import string
from pathlib import Path

from tests.support.tools import require
from tests.support.trainers.install import installed, pip_install, run

TRAINER = "coqui-stt-training==1.4.0"
PACKAGES = (
    *("tensorflow-gpu==1.15.2", "protobuf==3.20.1", "numpy==1.18.5", "coqui-stt-ctcdecoder==1.4.0", "coqpit==0.0.17"),
    *("attrdict==2.0.1", "progressbar2==4.2.0", "semver==3.0.4", "pandas==1.3.5", "requests", "tqdm"),
    *("resampy==0.4.3", "numba==0.53.1", "webdataset==0.1.103", "miniaudio==1.61", "pyogg==0.6.14a1"),
    *("opuslib==2.0.0", "soundfile"),
)
CLIPS = {"train": 60, "dev": 12, "test": 4}
WORDS = ("the", "quick", "brown", "fox", "jumps", "over", "lazy", "dog", "speech", "model", "train", "yellow", "river")


def coqui_python():
    return installed("coqui", (TRAINER, PACKAGES), _build_environment) / "bin" / "python"


def coqui_data():
    """A folder with alphabet.txt, and train.csv, dev.csv and test.csv with as many rows as CLIPS says."""
    return installed("speech", (CLIPS, WORDS), _build_data)


def coqui_command(folder, **flags):
    """The words that train a small model and write only under `folder`. A flag set to None is left out."""
    data = coqui_data()
    defaults = {
        "train_files": data / "train.csv",
        "dev_files": data / "dev.csv",
        "alphabet_config_path": data / "alphabet.txt",
        "checkpoint_dir": Path(folder) / "checkpoints",
        "summary_dir": Path(folder) / "summaries",
        "n_hidden": 64,
        "epochs": 3,
        "skip_batch_test": "true",
    }
    command = [str(coqui_python()), "-m", "coqui_stt_training.train"]
    for name, value in (defaults | flags).items():
        if value is not None:
            command += [f"--{name}", str(value)]
    return command


def _build_environment(folder):
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    if pythons := sorted(pyenv.glob("versions/3.7.*/bin/python")):
        run(pythons[-1], "-m", "venv", folder)
    else:
        run(require("micromamba"), "create", "--yes", "--prefix", folder, "-c", "conda-forge", "python=3.7", "pip")
    pip_install(folder, "--upgrade", "pip", "wheel")
    pip_install(folder, *PACKAGES)
    # Its own requirements would replace tensorflow-gpu with the CPU wheel.
    pip_install(folder, "--no-deps", TRAINER)
    run(folder / "bin" / "python", "-W", "ignore", "-c", "import coqui_stt_training.train")


def _build_data(folder):
    folder.mkdir()
    (folder / "alphabet.txt").write_text("".join(f"{letter}\n" for letter in f" {string.ascii_lowercase}'"))
    chance = random.Random(0)
    for name, count in CLIPS.items():
        with open(folder / f"{name}.csv", "w", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(["wav_filename", "wav_filesize", "transcript"])
            for index in range(count):
                sentence = " ".join(chance.choices(WORDS, k=chance.randint(2, 12)))
                clip = folder / f"{name}-{index}.wav"
                _speak(sentence, clip)
                rows.writerow([clip, clip.stat().st_size, sentence])


def _speak(sentence, clip):
    spoken = clip.with_name("spoken.wav")
    run(require("espeak-ng"), "-w", spoken, sentence)
    run(require("sox"), "-V1", spoken, "-r", "16000", "-c", "1", "-b", "16", clip)
    spoken.unlink()
