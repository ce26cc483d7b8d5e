import pytest

from tests.support.screen import KnownSpike, feed_of, slowed_run


@pytest.fixture(scope="session")
def slowed():
    """Shared: show it, but publish nothing to it."""
    return feed_of(slowed_run(), rules=[KnownSpike])
