"""Bounded memory of how figures moved."""

from bisect import bisect_right
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from dstop._ext.series import Reduction, Series

Row = TypeVar("Row", bound=Struct)
Item = TypeVar("Item")

LIVE_ROWS = 4096
MEAN, MIN, MAX = Reduction.MEAN, Reduction.MIN, Reduction.MAX


class History(Generic[Row]):
    """Rows whose fields are all `float | None`. Means are weighted by time; a stretch with no value gives None.

    The newest `capacity` rows are exact, and older ones are merged with their extremes kept.
    """

    def __init__(self, row_type: type[Row], capacity: int = LIVE_ROWS) -> None:
        self._row_type = row_type
        self._columns = {name: column for column, name in enumerate(row_type.__struct_fields__)}
        self._series = Series(len(self._columns), capacity)

    def append(self, begin: float, end: float, row: Row) -> None:
        self._series.append(begin, end, astuple(row))

    def mean(self, field: str, begin: float, end: float) -> float | None:
        return self._series.reduce(self._columns[field], begin, end, MEAN)

    def least(self, field: str, begin: float, end: float) -> float | None:
        return self._series.reduce(self._columns[field], begin, end, MIN)

    def greatest(self, field: str, begin: float, end: float) -> float | None:
        return self._series.reduce(self._columns[field], begin, end, MAX)

    def covered(self, field: str, begin: float, end: float) -> float:
        """For how many of these seconds the field has a value."""
        return self._series.covered(self._columns[field], begin, end)

    def buckets(self, field: str, begin: float, width: float, count: int, how: Reduction = MEAN) -> list[float | None]:
        return self._series.buckets(self._columns[field], begin, width, count, how)

    def at(self, t: float) -> Row | None:
        values = self._series.row_at(t)
        return None if values is None else self._row_type(*values)


class Track(Generic[Item]):
    """Values that are not numbers, over time. When it is full, the older half is thinned."""

    def __init__(self, capacity: int = 1024) -> None:
        self._capacity = capacity
        self._times: list[float] = []
        self._items: list[Item] = []

    def append(self, t: float, item: Item) -> None:
        if self._items and self._items[-1] == item:
            return
        if len(self._items) >= self._capacity:
            thinned = slice(1, self._capacity // 2, 2)
            del self._times[thinned], self._items[thinned]
        self._times.append(t)
        self._items.append(item)

    @property
    def latest(self) -> Item | None:
        return self._items[-1] if self._items else None

    def at(self, t: float) -> Item | None:
        place = bisect_right(self._times, t)
        return self._items[place - 1] if place else None
