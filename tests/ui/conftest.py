import pytest

from tests.support.screen import feed_of, slowed_run


@pytest.fixture(scope="session")
def slowed():
    """Shared: show it, but publish nothing to it."""
    feed = feed_of(slowed_run())
    feed.analysis.diagnosis.spikes.append((1200.0, 1500.0))
    return feed
