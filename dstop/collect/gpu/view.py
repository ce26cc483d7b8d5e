"""What the driver says about one card, before anyone asks whose work it is."""

from typing import NamedTuple

Listed = dict[int, int | None]  # KiB by pid


class CardView(NamedTuple):
    """Pids are as the driver gave them, which in a container need not be pids that mean anything here."""

    gauges: dict[str, int | None]
    compute: Listed | None  # None: the driver would not say
    percents: dict[int, int] | None  # by pid, with idle ones left out; None: the driver would not say
    graphics: Listed
    mps_clients: Listed
    minor: int | None = None
    mig: bool = False
