"""A: 1,196 steps in 1:35:27 beside a Quadro P4000 at 100%, which is another program's load."""

from dstop.records.gpu import GpuDevice
from tests.examples.on_cpu import add_training, dress, run_on_cpu
from tests.support.frameworks import tensorflow_beside_cuda_10_1
from tests.support.synthetic import MIB


def records():
    run = run_on_cpu(1, 5470.0, gpu_memory_kib=77 * MIB, other_gpu_percent=120, other_gpu_memory_kib=1401 * MIB)
    add_training(run, epoch=0, step=1196, elapsed_s=5727, loss=118.4)
    card = GpuDevice(0, "Quadro P4000", 8119 * MIB, 105_000, 1708, 0)
    return dress(run, tensorflow_beside_cuda_10_1(), (card,), 1, 5200, LD_LIBRARY_PATH="/usr/local/cuda-10.1/lib64")
