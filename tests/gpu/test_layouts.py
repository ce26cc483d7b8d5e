"""Our declarations against NVIDIA's own header, which comes from the nvidia-nvml-dev wheel."""

import re
import subprocess
from importlib.metadata import files

from dstop._ext import nvml
from tests.support.cli import ROOT

STRUCTS = {
    "Utilization": ("nvmlUtilization_t", "gpu memory"),
    "Memory": ("nvmlMemory_t", "total free used"),
    "MemoryV2": ("nvmlMemory_v2_t", "version total reserved free used"),
    "Temperature": ("nvmlTemperature_v1_t", "version sensorType temperature"),
    "ProcessSample": ("nvmlProcessUtilizationSample_t", "pid timeStamp smUtil memUtil encUtil decUtil"),
    "ProcessInfo": ("nvmlProcessInfo_v1_t", "pid usedGpuMemory"),
    "ProcessInfoV2": ("nvmlProcessInfo_v2_t", "gpuInstanceId computeInstanceId"),
}


def test_structs_and_constants_match_nvidias_header():
    header = next(file for file in files("nvidia-nvml-dev") if file.name == "nvml.h").locate()
    ours = ROOT / "ext" / "nvml_abi.h"
    # Only the headers of early 535 have this entry.
    assert set(re.findall(r"\} (\w+);", ours.read_text())) == {*STRUCTS, "ProcessInfoEarly535"}

    equal = [
        ("sizeof(ProcessInfoEarly535)", "32"),
        ("offsetof(nvmlProcessInfo_v2_t, usedGpuMemory)", "offsetof(ProcessInfo, usedGpuMemory)"),
        ("sizeof(nvmlProcessInfo_t)", "sizeof(ProcessInfoV2)"),
        ("ABI_MEMORY_V2", "nvmlMemory_v2"),
        ("ABI_TEMPERATURE_V1", "nvmlTemperature_v1"),
        *((f"(int)ABI_{name}", f"(int)NVML_{name}") for name in re.findall(r"ABI_(\w+) =", ours.read_text())),
    ]
    for own, (theirs, fields) in STRUCTS.items():
        equal.append((f"sizeof({own})", f"sizeof({theirs})"))
        for field in fields.split():
            equal.append((f"offsetof({own}, {field})", f"offsetof({theirs}, {field})"))
            equal.append((f"sizeof((({own} *)0)->{field})", f"sizeof((({theirs} *)0)->{field})"))

    source = f'#include <stddef.h>\n#include "{header}"\n#include "{ours}"\n'
    source += "".join(f'_Static_assert({left} == {right}, "{left}");\n' for left, right in equal)
    result = subprocess.run(["gcc", "-fsyntax-only", "-xc", "-"], input=source, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


def test_the_extension_needs_no_glibc_newer_than_2_17():
    symbols = subprocess.run(["objdump", "-T", nvml.__file__], capture_output=True, text=True, check=True).stdout
    assert "dlopen" in symbols
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", symbols))) <= 17
