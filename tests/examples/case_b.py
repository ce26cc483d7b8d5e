"""B: the driver lists the trainer on a Quadro RTX 4000 and a GTX 1050, and it uses neither."""

from dstop.records.gpu import GpuDevice
from tests.examples.on_cpu import add_training, dress, run_on_cpu
from tests.support.frameworks import tensorflow_beside_cuda_10_1
from tests.support.synthetic import MIB


def records():
    desktop = {"other_name": "Xorg", "other_gpu_percent": (2, 0), "other_gpu_memory_kib": (210 * MIB, None)}
    run = run_on_cpu(2, 2260.0, gpu_memory_kib=(93 * MIB, 43 * MIB), **desktop)
    add_training(run, epoch=0, step=310, elapsed_s=2520, loss=164.2)
    cards = (
        GpuDevice(0, "Quadro RTX 4000", 7982 * MIB, 125_000, 2100, 0),
        GpuDevice(1, "GeForce GTX 1050", 2000 * MIB, 75_000, 1911, 1),
    )
    return dress(run, tensorflow_beside_cuda_10_1(version="1.14.0", nvidia_cards=2), cards, 8, 9600)
