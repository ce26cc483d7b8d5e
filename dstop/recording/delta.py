"""A record as a fixed text with numbers in it, so that the next one can be told by how the numbers differ.

This works on the JSON alone. The fields' names are in the file, and those that one side does not know do no harm.
"""

from operator import add, sub
from typing import Any

import msgspec


def numbers_of(document: dict[str, Any]) -> list[int]:
    """`t` in milliseconds, then every other integer in the order of the text."""
    numbers = [round(document["t"] * 1000)]
    _collect([value for key, value in document.items() if key != "t"], numbers)
    return numbers


def _collect(values: Any, numbers: list[int]) -> None:
    for value in values:
        kind = type(value)
        if kind is int:
            numbers.append(value)
        elif kind is dict:
            _collect(value.values(), numbers)
        elif kind is list or kind is tuple:
            _collect(value, numbers)


def _template(value: Any) -> bytes:
    """JSON with %d in place of each integer."""
    if type(value) is int:
        return b"%d"
    if isinstance(value, dict):
        return b"{%b}" % b",".join(_template(key) + b":" + _template(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return b"[%b]" % b",".join(map(_template, value))
    return msgspec.json.encode(value).replace(b"%", b"%%")


class KeyFrame:
    """The last record that was written in full, with its numbers kept up to date."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.numbers = numbers_of(document)
        rest = _template({key: value for key, value in document.items() if key not in ("type", "t")})
        comma = b"" if rest == b"{}" else b","
        self._template = b'{"type":' + _template(document["type"]) + b',"t":%r' + comma + rest[1:]

    @property
    def bytes_per_number(self) -> float:
        return len(self._template) / len(self.numbers)

    def differences(self, document: dict[str, Any]) -> list[int] | None:
        """Move on to `document`; None if more than its numbers has changed."""
        numbers = numbers_of(document)
        if len(numbers) != len(self.numbers) or self._line(numbers) != msgspec.json.encode(document):
            return None
        before, self.numbers = self.numbers, numbers
        return list(map(sub, numbers, before))

    def apply(self, differences: list[int]) -> bytes:
        """Move on by `differences`, and give the record's full line."""
        if len(differences) != len(self.numbers):
            raise ValueError("a delta does not fit the record before it")
        self.numbers = list(map(add, self.numbers, differences))
        return self._line(self.numbers)

    def _line(self, numbers: list[int]) -> bytes:
        return self._template % (numbers[0] / 1000, *numbers[1:])
