"""A trainer's flags, as argparse and absl spell them. Names lose their dashes in front and take `_` for `-`."""

import json
from collections.abc import Iterable, Iterator

from dstop.procfs import inside, open_regular

MOST_FLAGS = 300
MOST_FLAGFILES = 16
LONGEST_FILE = 256 * 1024


def given_flags(pid: int, command: list[str]) -> dict[str, str]:
    """The flags in a command and in the flagfiles that it names. The last mention wins."""
    flags: dict[str, str] = {}
    pending = list(_pairs(command))[::-1]
    flagfiles = 0
    while pending and len(flags) < MOST_FLAGS:
        name, value = pending.pop()
        if name != "flagfile":
            flags[name] = value
        elif (flagfiles := flagfiles + 1) <= MOST_FLAGFILES:
            pending += list(_pairs(_flag_lines(_read(inside(pid, value)))))[::-1]
    return flags


def saved_flags(path: str) -> dict[str, str]:
    """The flags.txt of a checkpoint folder: a flagfile from DeepSpeech, JSON from Coqui."""
    text = _read(path)
    if not text.startswith("{"):
        return dict(_pairs(_flag_lines(text)))
    try:
        return {name: _spell(value) for name, value in json.loads(text).items() if value is not None}
    except (ValueError, RecursionError):
        return {}


def _pairs(words: Iterable[str]) -> Iterator[tuple[str, str]]:
    name = None
    values: list[str] = []
    for word in [*words, "--"]:
        if not word.startswith("--"):
            values.append(word)
            continue
        if name:
            yield _settle(name, values)
        spelling, equals, value = word[2:].partition("=")
        name, values = spelling.replace("-", "_"), []
        if equals and name:
            yield name, value
            name = None


def _settle(name: str, values: list[str]) -> tuple[str, str]:
    if name == "noshow_progressbar":
        # Only a flag that is known can be told from one whose name begins with "no".
        return "show_progressbar", "false"
    if not values:
        return name, "true"
    return name, ",".join(values) if name.endswith("_files") else values[0]


def _flag_lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if line.startswith("--")]


def _spell(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return value if isinstance(value, str) else json.dumps(value)


def _read(path: str) -> str:
    try:
        with open_regular(path) as file:
            return file.read(LONGEST_FILE).decode(errors="replace")
    except (OSError, ValueError):
        return ""
