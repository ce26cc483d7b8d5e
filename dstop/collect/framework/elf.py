"""What a shared object tells the dynamic loader. Only the few bytes that say so are read."""

import os
import struct
from typing import BinaryIO, NamedTuple

from dstop.collect.framework.files import Files

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian: all that CUDA runs on
_HEADER = struct.Struct("<32xQ16xH")  # where the segment table is, and its length
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")  # type, offset, address, size in the file
_ENTRY = struct.Struct("<qQ")  # tag, value
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NEEDED, _DT_STRTAB, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 5, 14, 15, 29
_MOST_ENTRIES = 512
_LONGEST_STRING = 256 * 1024  # TensorFlow's RUNPATH runs to tens of kilobytes


class Linkage(NamedTuple):
    soname: str | None = None
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()  # serves all that this object loads, and what those load
    runpath: tuple[str, ...] = ()  # serves this object alone


def read_linkage(files: Files, path: str) -> Linkage:
    """Empty for a file that is missing, damaged or not ELF."""
    try:
        with files.open(path) as file:
            strings = _dynamic_strings(file)
    except (OSError, ValueError, OverflowError, KeyError, StopIteration, struct.error):
        return Linkage()

    def folders(tag: int) -> tuple[str, ...]:
        joined = ":".join(strings.get(tag, ())).replace("${ORIGIN}", "$ORIGIN")
        unique = dict.fromkeys(folder for folder in joined.split(":") if folder)
        return tuple(folder.replace("$ORIGIN", os.path.dirname(path)) for folder in unique)

    soname = strings[_DT_SONAME][0] if _DT_SONAME in strings else None
    return Linkage(soname, tuple(strings.get(_DT_NEEDED, ())), folders(_DT_RPATH), folders(_DT_RUNPATH))


def _dynamic_strings(file: BinaryIO) -> dict[int, list[str]]:
    header = file.read(_HEADER.size)
    if not header.startswith(_MAGIC):
        return {}
    table_offset, segment_count = _HEADER.unpack(header)
    file.seek(table_offset)
    segments = list(_SEGMENT.iter_unpack(file.read(segment_count * _SEGMENT.size)))

    dynamic_offset, dynamic_size = next((offset, size) for kind, offset, _, size in segments if kind == _PT_DYNAMIC)
    file.seek(dynamic_offset)
    entries = list(_ENTRY.iter_unpack(file.read(min(dynamic_size, _MOST_ENTRIES * _ENTRY.size))))

    strings_address = dict(entries)[_DT_STRTAB]
    strings_offset = next(
        offset + strings_address - address
        for kind, offset, address, size in segments
        if kind == _PT_LOAD and address <= strings_address < address + size
    )
    strings: dict[int, list[str]] = {}
    for tag, value in entries:
        if tag in (_DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH):
            file.seek(strings_offset + value)
            limit = _LONGEST_STRING if tag in (_DT_RPATH, _DT_RUNPATH) else 256
            strings.setdefault(tag, []).append(os.fsdecode(file.read(limit).partition(b"\0")[0]))
    return strings
