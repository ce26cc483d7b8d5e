"""Starting NVML, its inventory, and one reading of all cards."""

from __future__ import annotations

import pynvml

from dstop.collect.gpu.attribution import Attribution
from dstop.collect.gpu.card import Card, ask

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

READINGS_PER_INVENTORY = 60

_FAILURES = {
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: ("no-driver", "the NVIDIA kernel module is not loaded"),
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "mismatch",
        "the NVIDIA library and kernel module do not match, as after an upgrade without a reboot",
    ),
    pynvml.NVML_ERROR_NO_PERMISSION: ("failed", "no permission to use the NVIDIA driver"),
    pynvml.NVML_ERROR_OPERATING_SYSTEM: ("failed", "the operating system blocks access to the NVIDIA driver"),
    pynvml.NVML_ERROR_GPU_IS_LOST: ("failed", "a GPU has fallen off the bus, and the NVIDIA driver does not start"),
    pynvml.NVML_ERROR_UNINITIALIZED: ("failed", "the NVIDIA library has lost its connection to the driver"),
    pynvml.NVML_ERROR_UNKNOWN: (
        "failed",
        "the NVIDIA driver gives an unknown error, as when a container loses its GPUs",
    ),
}
_DRIVER_WIDE_ERRORS = (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, pynvml.NVML_ERROR_UNINITIALIZED)


class DriverError(Exception):
    """Nothing more can be read. `state` and `reason` are those of the inventory."""

    def __init__(self, state: str, reason: str) -> None:
        self.state, self.reason = state, reason

    @classmethod
    def from_code(cls, code: int) -> DriverError:
        return cls(*_FAILURES.get(code, ("failed", f"the NVIDIA driver gives error {code}")))


class Driver:
    def __init__(self) -> None:
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            raise DriverError.from_code(error.value) from error
        self._cards = [card for card in map(Card.open, range(count)) if card]
        if not self._cards:
            raise DriverError("no-driver", "the NVIDIA driver shows no GPU to this user")

        version = ask(pynvml.nvmlSystemGetDriverVersion)
        cuda = ask(pynvml.nvmlSystemGetCudaDriverVersion)
        self.inventory: dict[str, Any] = {
            "state": "ok",
            "reason": None,
            "driver": version,
            "max_cuda_version": f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
            "devices": [card.describe() for card in self._cards],
        }
        self._attribution = Attribution(version)
        self._readings = 0

    def read(self, job_pids: list[int]) -> list[dict[str, Any]]:
        self._readings += 1
        if self._readings % READINGS_PER_INVENTORY == 0:
            devices = [card.describe() for card in self._cards]
            if devices != self.inventory["devices"]:
                self.inventory = self.inventory | {"devices": devices}

        views = []
        for card in self._cards:
            views.append(card.read())
            if card.error in _DRIVER_WIDE_ERRORS:
                raise DriverError.from_code(card.error)
        shares = self._attribution.shares(views, job_pids)
        return [
            {"index": card.index, "fault": card.fault, **view.gauges, **share}
            for card, view, share in zip(self._cards, views, shares, strict=True)
        ]
