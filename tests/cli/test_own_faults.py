"""A bug in dstop itself is told in a line, and leaves nothing waiting."""

from contextlib import closing

from dstop.diagnose.diagnosis import Diagnosis
from dstop.feed.replay import ReplayFeed
from tests.support.recordings import record_to
from tests.support.synthetic import SimulatedRun


def test_a_replay_says_why_it_stopped(tmp_path, monkeypatch):
    with closing(ReplayFeed(str(record_to(tmp_path / "run.gz", SimulatedRun(600).ticks())))) as feed:
        monkeypatch.setattr(Diagnosis, "check", lambda diagnosis, final=False: 1 / 0)
        feed.start()
        assert feed.done.wait(60)
        assert "an error in dstop itself: ZeroDivisionError" in feed.notice
