"""One card: its description through pynvml, and its readings through the extension."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable

import pynvml

from dstop._ext.nvml import Device, ProcessList
from dstop.collect.gpu.smoothing import Smoother
from dstop.collect.gpu.view import CardView, Listed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Lists hold a lock that the trainer needs too, so those that seldom change are seldom read.
READINGS_PER_RARE_LIST = 10
SAMPLE_WINDOW_US = 1_000_000

_FAULTS = {
    pynvml.NVML_ERROR_GPU_IS_LOST: "the GPU is lost: it has fallen off the bus",
    pynvml.NVML_ERROR_RESET_REQUIRED: "the GPU needs a reset",
}


def ask(query: Callable[..., Any], *arguments: Any) -> Any:
    """A pynvml query's answer, or None."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


class Card:
    def __init__(self, index: int, handle: Any, error: int = 0) -> None:
        self.index = index
        self.error = error  # NVML's code, from the last reading
        self._handle = handle
        self._device = _device(handle) if handle else None
        self._description: dict[str, Any] = {"index": index, "name": "unknown GPU"}
        self._instances: list[Device] | None = None  # None: not in MIG mode
        self._smoother = Smoother()
        self._readings = 0
        self._graphics: Listed = {}
        self._mps_clients: Listed = {}
        self._compute_pids: set[int] = set()

    @classmethod
    def open(cls, index: int) -> Card | None:
        """None for a card that this user may not use, as under Slurm."""
        try:
            return cls(index, pynvml.nvmlDeviceGetHandleByIndex(index))
        except pynvml.NVMLError as error:
            return None if error.value == pynvml.NVML_ERROR_NO_PERMISSION else cls(index, None, error.value)

    @property
    def fault(self) -> str | None:
        return _FAULTS.get(self.error) or (None if self._device else f"the GPU cannot be opened (error {self.error})")

    def describe(self) -> dict[str, Any]:
        """Also finds MIG instances anew. What can no longer be read keeps its last value."""
        if handle := self._handle:
            instances = self._find_instances()
            self._instances = None if instances is None else [_device(instance) for instance in instances]
            found = {
                "name": ask(pynvml.nvmlDeviceGetName, handle),
                "memory_total_kib": _total_kib([handle]) or _total_kib(instances or []),
                "power_limit_mw": ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle),
                "max_sm_clock_mhz": ask(pynvml.nvmlDeviceGetMaxClockInfo, handle, pynvml.NVML_CLOCK_SM),
                "minor": ask(pynvml.nvmlDeviceGetMinorNumber, handle),
            }
            self._description = self._description | {key: value for key, value in found.items() if value is not None}
        return self._description

    def read(self) -> CardView:
        device = self._device
        if device is None:
            return CardView({})
        gauges = device.gauges()
        self.error = device.error
        minor = self._description.get("minor")
        if self.fault:
            return CardView(gauges)
        if self._instances is not None:
            return self._read_instances(self._instances, gauges, minor)

        compute = device.processes(ProcessList.COMPUTE)
        now_us = time.time_ns() // 1000
        percents = self._smoother.add(device.utilization(now_us - SAMPLE_WINDOW_US, now_us), gauges["percent"])
        self._read_rare_lists(device, set(compute or ()))
        self.error = device.error
        return CardView(gauges, compute, percents, graphics=self._graphics, mps_clients=self._mps_clients, minor=minor)

    def _read_rare_lists(self, device: Device, compute_pids: set[int]) -> None:
        due = self._readings % READINGS_PER_RARE_LIST == 0 or compute_pids != self._compute_pids
        self._readings, self._compute_pids = self._readings + 1, compute_pids
        if due:
            self._graphics = device.processes(ProcessList.GRAPHICS) or {}
        if due or self._mps_clients:
            self._mps_clients = device.processes(ProcessList.MPS_CLIENTS) or {}

    @staticmethod
    def _read_instances(instances: list[Device], gauges: dict[str, int | None], minor: int | None) -> CardView:
        """Under MIG the card's own memory and lists need root, while those of its instances do not."""
        if gauges["memory_used_kib"] is None:
            used = [instance.gauges()["memory_used_kib"] for instance in instances]
            gauges["memory_used_kib"] = sum(filter(None, used)) if used and None not in used else None
        lists = [instance.processes(ProcessList.COMPUTE) for instance in instances]
        compute = {pid: kib for listed in lists if listed for pid, kib in listed.items()}
        return CardView(gauges, compute if compute or None not in lists else None, minor=minor, mig=True)

    def _find_instances(self) -> list[Any] | None:
        mode = ask(pynvml.nvmlDeviceGetMigMode, self._handle)
        if not mode or mode[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
            return None
        slots = range(ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, self._handle) or 0)
        handles = [ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, self._handle, slot) for slot in slots]
        return [handle for handle in handles if handle]


def _device(handle: Any) -> Device:
    return Device(ctypes.cast(handle, ctypes.c_void_p).value or 0)


def _total_kib(handles: list[Any]) -> int | None:
    memories = [ask(pynvml.nvmlDeviceGetMemoryInfo, handle) for handle in handles]
    return sum(memory.total for memory in memories if memory) // 1024 or None
