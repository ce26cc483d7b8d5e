import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Struct

from dstop.timeline.history import MAX, History, Track


class Row(Struct):
    value: float | None = None
    other: float | None = None


def history_of(values, capacity=64):
    history = History(Row, capacity)
    for second, value in enumerate(values):
        history.append(second, second + 1, Row(value))
    return history


def test_means_are_weighted_by_time():
    history = History(Row)
    history.append(0, 1, Row(10))
    history.append(1, 4, Row(2))
    assert history.mean("value", 0, 4) == 4
    assert history.mean("value", 0.5, 1.5) == 6


def test_missing_is_not_zero():
    history = history_of([4, None, 8])
    assert history.mean("value", 0, 3) == 6
    assert history.covered("value", 0, 3) == 2
    assert history.buckets("value", 0, 1, 4) == [4, None, 8, None]
    assert history.mean("other", 0, 3) is None
    assert history.at(1.5) == Row()


def test_one_second_spike_is_still_there_after_a_week():
    history = history_of((8 if second == 1000 else 0.25 for second in range(7 * 86400)), capacity=4096)
    peaks = history.buckets("value", 0, 7 * 864, 100, MAX)
    assert peaks == [8] + [0.25] * 99
    assert history.mean("value", 0, 7 * 86400) == pytest.approx(0.25, rel=1e-3)
    assert history.at(500_000).value == 0.25


def test_a_gap_stays_a_gap_when_it_grows_old():
    history = History(Row, 16)
    for second in [*range(100), *range(400, 1000)]:
        history.append(second, second + 1, Row(1))
    assert history.buckets("value", 0, 100, 5) == [1, None, None, None, 1]
    assert history.at(250) is None


def test_rows_must_follow_each_other():
    with pytest.raises(ValueError, match="follow"):
        history_of([1, 2]).append(1, 3, Row(3))


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=600))
def test_folding_keeps_the_mean_and_the_extremes(values):
    history = history_of(values, capacity=16)
    assert history.covered("value", 0, len(values)) == len(values)
    assert history.least("value", 0, len(values)) == min(values)
    assert history.greatest("value", 0, len(values)) == max(values)
    # Where the exact rows begin inside a folded one, up to 15 of them are stood in for by its mean.
    assert history.mean("value", 0, len(values)) == pytest.approx(sum(values) / len(values), abs=4000 / len(values))


def test_a_track_stays_bounded_and_keeps_its_ends():
    track = Track(32)
    for t in range(1000):
        track.append(t, f"state {t}")
    assert track.at(0) == "state 0"
    assert track.at(990.5) == "state 990"
    assert track.at(-1) is None
    assert len({track.at(t) for t in range(1000)}) <= 32
