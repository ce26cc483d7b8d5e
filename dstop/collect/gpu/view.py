"""What the driver says about one card, before anyone asks whose work it is."""

Listed = dict[int, int | None]  # KiB by pid


class CardView:
    """Pids are as the driver gave them, which in a container need not be pids that mean anything here."""

    def __init__(
        self,
        gauges: dict[str, int | None],
        compute: Listed | None = None,
        percents: dict[int, int] | None = None,
        *,
        graphics: Listed | None = None,
        mps_clients: Listed | None = None,
        minor: int | None = None,
        mig: bool = False,
    ) -> None:
        self.gauges = gauges
        self.compute = compute  # None: the driver would not say
        self.percents = percents  # by pid, with idle ones left out; None: the driver would not say
        self.graphics = graphics or {}
        self.mps_clients = mps_clients or {}
        self.minor = minor
        self.mig = mig
