"""Simulated Framework records, as the collector sends them."""

from msgspec.structs import replace

from dstop.records.framework import Framework, Library

DRIVER = Library("libcuda.so.1", "mapped", "/usr/lib/x86_64-linux-gnu/libcuda.so.418.87.01")
# What TensorFlow 1.13 to 2.0 need, each with the version that CUDA 10.1 has in its place.
CUDA_10_0 = {
    "libcudart.so.10.0": "10.1",
    "libcublas.so.10.0": "10",
    "libcufft.so.10.0": "10",
    "libcurand.so.10.0": "10",
    "libcusolver.so.10.0": "10",
    "libcusparse.so.10.0": "10",
    "libcudnn.so.7": None,
}


def working_tensorflow(**changes):
    needed = tuple(Library(soname, "mapped", f"/usr/local/cuda/lib64/{soname}") for soname in CUDA_10_0)
    mapped = ("libcuda.so.418.87.01", *CUDA_10_0)
    return replace(
        Framework(0.0, "TensorFlow", "1.15.2", "3.6.9", True, "10.0", needed, mapped, DRIVER, True, 1), **changes
    )


def tensorflow_beside_cuda_10_1(**changes):
    needed = tuple(Library(soname, "missing", None, (other,) if other else ()) for soname, other in CUDA_10_0.items())
    return working_tensorflow(**{"needed": needed, "mapped_cuda_libraries": ("libcuda.so.418.87.01",)} | changes)


def cpu_build(name="TensorFlow", version="1.15.2", **changes):
    return replace(Framework(0.0, name, version, "3.6.9", False, gpu_context=False, nvidia_cards=1), **changes)
