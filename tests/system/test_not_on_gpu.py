"""Cases A, B and C with real trainers. The driver is simulated: a stand-in libcuda.so.1 and the NVML double."""

import os
import re
from pathlib import Path

import pytest

from tests.support.cli import dstop, dstop_json, wait_for
from tests.support.cuda import NO_DEVICE, stand_in_driver, toolkit_10_1
from tests.support.findings import findings_in
from tests.support.nvml import Card, NvmlDouble, Process, named_sleeper
from tests.support.trainers import coqui_command, coqui_python, modern_python, trainer_environment
from tests.support.trainers.install import installed, pip_install

TORCH_LOOP = """
import itertools, torch
model = torch.nn.Linear(300, 300)
for step in itertools.count(1):
    for _ in range(20):
        loss = model(torch.randn(64, 300)).square().mean()
        loss.backward()
    print(f"epoch 0 step {step} loss {loss:.4f}", flush=True)
"""
TENSORFLOW_LOOP = """
import itertools, tensorflow as tf
print("swig/python detected a memory leak of type 'Alphabet *', no destructor found.")
loss = tf.reduce_mean(tf.square(tf.random.normal([600, 600]) @ tf.random.normal([600, 600])))
with tf.Session() as session:
    for step in itertools.count(1):
        print(f"epoch 0 step {step} loss {session.run(loss):.4f}", flush=True)
"""


@pytest.fixture
def train(spawn, tmp_path):
    """Start a trainer, and wait for its third step."""

    def start(command, **variables):
        log = tmp_path / "train.log"
        job = spawn(command, log, env=trainer_environment(**variables), cwd=tmp_path)
        wait_for(lambda: re.search(r"(?:step|Steps:) (?:[3-9]|\d\d)", log.read_text()), log.read_text, 120, every=0.3)
        return job

    return start


def findings(job, driver=None):
    report = dstop_json("--pid", job.pid, "--once", env=driver.environment if driver else None)
    return findings_in(report)


def about_the_gpu(found):
    """A loaded machine can add true findings about its CPU."""
    return [name for name, finding in found.items() if finding["severity"] != "info" and not name.startswith("cpu-con")]


def cpu_wheel():
    """A folder with the CPU build of TensorFlow, to stand before the GPU build on the module path."""
    package = "tensorflow==1.15.2"
    environment = coqui_python().parents[1]
    return installed(
        "tensorflow-cpu", package, lambda to: pip_install(environment, "--no-deps", "--target", to, package)
    )


def test_cases_a_and_b_the_driver_lists_a_trainer_that_lacks_its_libraries(train, spawn, tmp_path):
    path = f"{stand_in_driver(tmp_path / 'driver')}:{toolkit_10_1(tmp_path / 'cuda-10.1')}"
    job = train(coqui_command(tmp_path, epochs=500), LD_LIBRARY_PATH=path, TF_CPP_MIN_LOG_LEVEL="3")
    colmap = spawn(named_sleeper(tmp_path, "colmap"))
    assert "libcuda.so.1" in Path(f"/proc/{job.pid}/maps").read_text()

    quadro = Card("Quadro P4000", [Process(job.pid, 0, 77), Process(colmap.pid, 100, 1401)], memory_total_mib=8119)
    found = findings(job, NvmlDouble(tmp_path / "a", [quadro], version="418.87"))
    assert about_the_gpu(found) == ["cuda-library-missing", "gpu-not-used"]
    lead = found["cuda-library-missing"]["summary"]
    assert "TensorFlow 1.15.2 needs libcudart.so.10.0 and 6 more; this machine has 10.1" in lead
    assert "77 MiB" in found["gpu-not-used"]["summary"]
    assert "100% on GPU 0 is colmap's" in found["gpu-not-used"]["summary"]
    assert "--train_batch_size" in found["small-batch"]["advice"]

    strong = Card("Quadro RTX 4000", [Process(job.pid, 0, 93)], memory_total_mib=7982, percent=2, pstate=8)
    weak = Card("GeForce GTX 1050", [Process(job.pid, 0, 43)], memory_total_mib=2000)
    found = findings(job, NvmlDouble(tmp_path / "b", [strong, weak], version="418.87"))
    assert about_the_gpu(found) == ["cuda-library-missing", "gpu-not-used", "gpu-mismatch"]
    assert "93 MiB and 43 MiB" in found["gpu-not-used"]["summary"]
    assert "CUDA_VISIBLE_DEVICES=0 " in found["gpu-mismatch"]["advice"]


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="needs a machine without NVIDIA's driver")
def test_tensorflow_gpu_with_no_driver(train, tmp_path):
    job = train(coqui_command(tmp_path, epochs=500))
    found = findings(job)
    assert about_the_gpu(found) == ["cuda-library-missing", "gpu-not-used"]
    assert "TensorFlow 1.15.2 finds no NVIDIA driver (libcuda.so.1)" in found["cuda-library-missing"]["summary"]
    text = dstop("--pid", job.pid, "--once").stdout
    assert "not on the GPU" in text
    assert "GPU build for CUDA 10.0" in text


def test_case_c_the_cpu_build_of_tensorflow(train, tmp_path):
    job = train([coqui_python(), "-c", TENSORFLOW_LOOP], PYTHONPATH=str(cpu_wheel()))
    found = findings(job, NvmlDouble(tmp_path, [Card(memory_used_mib=145)], version="418.87"))
    assert about_the_gpu(found) == ["cpu-only-build", "gpu-not-used"]
    assert "TensorFlow 1.15.2 is the CPU-only build" in found["cpu-only-build"]["summary"]
    assert "pip install tensorflow-gpu==1.15.2" in found["cpu-only-build"]["advice"]


def test_tensorflow_whose_cards_are_hidden(train, tmp_path):
    path = str(stand_in_driver(tmp_path / "driver", NO_DEVICE))
    job = train([coqui_python(), "-c", TENSORFLOW_LOOP], LD_LIBRARY_PATH=path, CUDA_VISIBLE_DEVICES="")
    assert about_the_gpu(findings(job, NvmlDouble(tmp_path, [Card()]))) == ["gpu-hidden", "gpu-not-used"]
    # Its log alone shows that CUDA did not start, but not why.
    logged = dstop_json("report", tmp_path / "train.log")["findings"]
    assert [finding["id"] for finding in logged] == ["cuda-init-failed", "gpu-not-used"]


def test_the_cpu_build_of_pytorch_matters_only_beside_a_gpu(train, tmp_path):
    job = train([modern_python(), "-c", TORCH_LOOP], OMP_NUM_THREADS="1")
    found = findings(job, NvmlDouble(tmp_path / "card", [Card()]))
    assert about_the_gpu(found) == ["cpu-only-build", "gpu-not-used"]
    assert "PyTorch 2.13.0+cpu is the CPU-only build" in found["cpu-only-build"]["summary"]
    if not os.path.exists("/dev/nvidiactl"):
        assert about_the_gpu(findings(job)) == []
