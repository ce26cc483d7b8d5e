"""The job's share of each GPU, over time."""

from dataclasses import dataclass

from msgspec import Struct

from dstop.records.gpu import Basis, GpuDevice, GpuInventory, GpuProcess, GpuReading, GpuSample
from dstop.timeline.figures import KIB
from dstop.timeline.history import History, Track

STALE_AFTER_S = 5.0


class GpuFigures(Struct, gc=False):
    percent: float | None = None  # the whole card
    job_percent: float | None = None  # None where the basis is "unavailable"
    others_percent: float | None = None
    memory_used_bytes: float | None = None
    job_memory_bytes: float | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    sm_clock_mhz: float | None = None
    pstate: float | None = None


@dataclass
class Gpu:
    device: GpuDevice
    history: History[GpuFigures]
    readings: Track[GpuReading]  # for what is not a number: other programs, basis, note, fault
    latest: GpuFigures
    used_by_job: bool = False  # now or earlier

    @property
    def basis(self) -> Basis:
        reading = self.readings.latest
        return reading.basis if reading else "unavailable"

    @property
    def others(self) -> list[GpuProcess]:
        """The other programs on the card, busiest first."""
        reading = self.readings.latest
        others = [process for process in reading.processes if not process.in_job] if reading else []
        return sorted(others, key=lambda process: (process.percent or 0, process.memory_kib or 0), reverse=True)


class Gpus:
    def __init__(self, capacity: int) -> None:
        self.inventory: GpuInventory | None = None
        self.cards: dict[int, Gpu] = {}
        self.sampled_t: float | None = None
        self._capacity = capacity

    @property
    def used(self) -> list[Gpu]:
        return [card for card in self.cards.values() if card.used_by_job]

    def job_percent(self, t: float) -> float | None:
        """The mean over the cards that the job uses: 0 if it is known to use none."""
        if self.sampled_t is None or t - self.sampled_t > STALE_AFTER_S:
            return None
        shares = [card.latest.job_percent for card in self.used or self.cards.values()]
        known = [share for share in shares if share is not None]
        return sum(known) / len(known) if known else None

    def set_inventory(self, inventory: GpuInventory) -> None:
        self.inventory = inventory
        for device in inventory.devices:
            if device.index not in self.cards:
                self.cards[device.index] = Gpu(device, History(GpuFigures, self._capacity), Track(256), GpuFigures())

    def add(self, sample: GpuSample) -> None:
        before = self.sampled_t
        if before is not None and sample.t <= before:
            return
        begin = sample.t - 1 if before is None or sample.t - before > STALE_AFTER_S else before
        self.sampled_t = sample.t
        for reading in {reading.index: reading for reading in sample.readings}.values():
            if card := self.cards.get(reading.index):
                card.latest = _derive(reading)
                card.used_by_job |= any(process.in_job for process in reading.processes)
                card.readings.append(sample.t, reading)
                card.history.append(begin, sample.t, card.latest)


def _derive(reading: GpuReading) -> GpuFigures:
    figures = GpuFigures(
        percent=reading.percent,
        memory_used_bytes=None if reading.memory_used_kib is None else reading.memory_used_kib * KIB,
        power_w=None if reading.power_mw is None else reading.power_mw / 1000,
        temperature_c=reading.temperature_c,
        sm_clock_mhz=reading.sm_clock_mhz,
        pstate=reading.pstate,
    )
    if reading.basis != "unavailable":
        own = [process for process in reading.processes if process.in_job]
        figures.job_percent = min(100, sum(process.percent or 0 for process in own))
        figures.job_memory_bytes = sum(process.memory_kib or 0 for process in own) * KIB
        figures.others_percent = min(100, sum(other.percent or 0 for other in reading.processes if not other.in_job))
    return figures
