"""What the tests of --prometheus share."""

import urllib.request

from tests.support.synthetic import MIB, SimulatedRun

LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def troubled_run():
    """A simulated run in which every metric has a value."""
    return SimulatedRun(900, leak_kib_per_s=15 * MIB, cpu_limit_millicores=8000, steps_per_epoch=100)
