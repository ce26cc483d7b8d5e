"""Which framework build the job runs, and which CUDA libraries it needs and finds."""

from typing import Literal

from dstop.records.base import Tagged, Value


class Library(Value, frozen=True):
    soname: str
    state: Literal["mapped", "findable", "missing"]  # findable: on the job's search path, not loaded
    path: str | None = None  # when missing: a copy off the search path, if there is one
    other_versions: tuple[str, ...] = ()


class Framework(Tagged, frozen=True, tag="framework"):
    """Sent again when it changes, as it does while the job starts."""

    t: float
    name: str | None = None  # "TensorFlow", "PyTorch", "JAX"
    version: str | None = None
    python: str | None = None
    gpu_build: bool | None = None
    cuda_version: str | None = None  # the one that the build needs
    needed: tuple[Library, ...] = ()
    mapped_cuda_libraries: tuple[str, ...] = ()
