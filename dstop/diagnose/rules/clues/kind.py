"""What a line can tell, and how its wordings are written down."""

from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    # Where the job computes.
    GPU_IN_USE = auto()
    PYTORCH = auto()  # then what TensorFlow or JAX say of GPUs is not about the trainer
    LIBRARY_NOT_LOADED = auto()
    LIBRARIES_SKIPPED = auto()
    INIT_WARNING = auto()
    JAX_CPU_BUILD = auto()
    GPU_HIDDEN = auto()
    GPU_DECLINED = auto()
    GPU_TOO_OLD = auto()
    # Errors that have a finding of their own.
    LIBRARY_ERROR = auto()
    INIT_ERROR = auto()
    CPU_BUILD_ERROR = auto()
    GPU_OOM = auto()
    GPU_LOST = auto()
    XID = auto()
    LIMIT_ERROR = auto()
    # The end.
    TRACEBACK = auto()
    SIDE_TRACEBACK = auto()  # announces a traceback that ends nothing
    EXCEPTION = auto()
    FAILURE = auto()  # a launcher or a library reports an error, with no exception
    SIGNAL = auto()  # a shell or a launcher reports the signal that ended the trainer or one of its workers
    STOPPED = auto()  # told to stop, perhaps because something else had failed
    TIME_LIMIT = auto()
    COLLECTIVE_TIMEOUT = auto()
    SCHEDULER_OOM = auto()
    KERNEL_OOM = auto()
    OOM_SCOPE = auto()
    FINISHED = auto()
    TRIAL_FINISHED = auto()


class Wording(NamedTuple):
    """Severity letters mislead, so only the words count. A line that holds none of NOTABLE_WORDS is never asked."""

    kind: Kind
    markers: tuple[str, ...]  # the line holds one of these, which have no digits
    pattern: str = ""  # and then matches this; bound every repeat, so that no line can make it backtrack
