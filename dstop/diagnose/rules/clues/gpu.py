"""What frameworks and the driver print about GPUs. The first wording that fits a line wins."""

from dstop.diagnose.rules.clues.kind import Kind, Wording

# TensorRT and CUPTI are left out: training does not need them.
_SONAME = r"(?P<soname>lib(?:cuda|cudart|cublas(?:Lt)?|cufft|curand|cusolver|cusparse|cudnn\w{0,20})\.so[.\d]{0,12})"
_NO_USABLE_DEVICE = (
    "CUDA driver version is insufficient",
    "NVIDIA driver on your system is too old",
    "Found no NVIDIA driver",
    "No CUDA GPUs are available",
    "no CUDA-capable device",
    "no kernel image is available",
    "devices are busy or unavailable",
)
_LIBRARY_WOULD_NOT_START = (
    "create cudnn handle",
    "failed to create cublas handle",
    "Failed to get convolution algorithm",
    "CUDNN_STATUS_NOT_INITIALIZED",
    "Loaded runtime CuDNN library",
    "DNN library initialization failed",
)

WORDINGS = (
    Wording(
        Kind.XID,
        ("NVRM: Xid",),
        r"Xid \([^)]{0,60}\): (?P<number>\d{1,4})(?:, pid=(?P<pid>\d{1,9})(?:, name=(?P<name>[^,]{1,64}))?)?",
    ),
    Wording(Kind.GPU_LOST, ("GPU has fallen off", "GPU is lost", "determine the device handle for GPU")),
    Wording(Kind.GPU_LOST, ("uncorrectable",), r"uncorrectable (?:ECC|NVLink) error"),
    Wording(Kind.GPU_OOM, ("OOM when allocating",), r"device:GPU|GPU_\d{1,3}_bfc|with shape ?\[[\d,]{0,80}\]$"),
    Wording(
        Kind.GPU_OOM,
        ("ut of memory",),
        r"Error: (?:CUDA(?: error:)? out of memory|cuda runtime error \(2\)|RESOURCE_EXHAUSTED: Out of memory)",
    ),
    Wording(Kind.GPU_OOM, ("_STATUS_ALLOC_FAILED",), r"RuntimeError: "),
    Wording(
        Kind.LIBRARY_ERROR,
        ("cannot open shared object",),
        rf"(?:ImportError|OSError|shared libraries|Could not load library \S{{1,60}} Error): {_SONAME}",
    ),
    Wording(Kind.LIBRARY_NOT_LOADED, ("dlerror",), rf"{_SONAME}\W{{1,4}}dlerror"),
    Wording(Kind.LIBRARIES_SKIPPED, ("Cannot dlopen some GPU libraries",)),
    Wording(Kind.JAX_CPU_BUILD, ("CUDA-enabled jaxlib is not installed",)),
    Wording(Kind.CPU_BUILD_ERROR, ("AssertionError: Torch not compiled with CUDA",)),
    Wording(Kind.GPU_HIDDEN, ("CUDA_VISIBLE_DEVICES is set to",), r"is set to (?:an empty string|-1)"),
    Wording(Kind.INIT_WARNING, ("failed call to cuInit",), r"cuInit: (?P<reason>.{1,160})"),
    Wording(Kind.INIT_WARNING, ("Warning: CUDA initialization",), r"initialization: (?P<reason>.{1,160})"),
    Wording(Kind.INIT_ERROR, _NO_USABLE_DEVICE, r"Error: (?P<reason>.{1,200})|^The NVIDIA driver|^Found no"),
    Wording(Kind.INIT_ERROR, _LIBRARY_WOULD_NOT_START),
    Wording(
        Kind.GPU_TOO_OLD,
        ("Ignoring visible gpu device",),
        r"name: (?P<name>[^,]{1,60}),.{0,120}Cuda compute capability (?P<has>\d\.\d).{0,60} is (?P<needs>\d\.\d)",
    ),
    Wording(Kind.GPU_DECLINED, ("GPU available: True",), r"used: False"),
    Wording(Kind.GPU_IN_USE, ("GPU available: True", "/device:GPU:"), r"used: True|Created (?:TensorFlow )?device"),
)
