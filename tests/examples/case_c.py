"""C: the CPU build of TensorFlow beside an idle card, with swig's harmless notices in its output."""

from dstop.records.gpu import GpuDevice
from dstop.records.progress import Progress
from tests.examples.on_cpu import add_training, dress, run_on_cpu
from tests.support.frameworks import cpu_build
from tests.support.synthetic import MIB

STEPS, EPOCH_S, DEV_STEPS = 420, 1180, 52
LOSSES = ((171.3, 149.8), (132.6, 127.1), (113.9, 114.0), (101.2, 106.3))


def records():
    run = run_on_cpu(1, 5830.0, gpu_memory_kib=None, other_name="Xorg", other_gpu_memory_kib=135 * MIB)
    run.say(0, *["swig/python detected a memory leak of type 'Alphabet *', no destructor found."] * 2)
    earlier = []
    for epoch, (loss, dev_loss) in enumerate(LOSSES):
        earlier += [
            Progress(None, "train", epoch, STEPS, None, EPOCH_S + 7.0 * (epoch % 3), loss, done=True),
            Progress(None, "validation", epoch, DEV_STEPS, None, 61.0, dev_loss, dataset="dev.csv", done=True),
        ]
    add_training(run, epoch=len(LOSSES), step=390, elapsed_s=1100, loss=92.7, earlier=earlier)
    card = GpuDevice(0, "GeForce GTX 1080 Ti", 11_178 * MIB, 250_000, 1911, 0)
    return dress(run, cpu_build(), (card,), 4, STEPS * 4)
