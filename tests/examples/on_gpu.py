"""What the simulated examples D and E share: DeepSpeech trains on its GPUs."""

from msgspec.structs import replace

from dstop import __version__
from dstop.records.base import Start
from dstop.records.facts import Facts
from dstop.records.progress import Plan
from dstop.records.sample import Sample
from tests.examples.on_cpu import SIMULATED
from tests.support.frameworks import working_tensorflow


def dress(run, batch_size, cgroup=True):
    """The run's records, with the case's own framework and batch size."""
    command = ("python", "DeepSpeech.py", "--train_files", "train.csv", "--train_batch_size", str(batch_size))
    run.add(0, working_tensorflow(nvidia_cards=run.gpus))
    records = []
    for record in run:
        match record:
            case Start():
                record = replace(record, simulated=SIMULATED, dstop_version=__version__)
            case Facts():
                record = replace(record, job=replace(record.job, command=command))
            case Plan():
                record = replace(record, batch_size=batch_size, train_rows=run.steps_per_epoch * batch_size * run.gpus)
            case Sample() if not cgroup:
                record = replace(record, cgroup=None)
        records.append(record)
    return records
