"""Writing TensorBoard events, byte for byte as TensorFlow does but for the payload's checksum, which nothing reads."""

import struct

from dstop.progress.sources.tfevents import length_checksum


def varint(number):
    head, rest = number & 0x7F, number >> 7
    return bytes([head | 0x80]) + varint(rest) if rest else bytes([head])


def nested(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def frame(payload):
    return struct.pack("<QI", len(payload), length_checksum(len(payload))) + payload + bytes(4)


def event(unix_time, step, loss, tag="step_loss", as_tensor=False):
    packed = struct.pack("<f", loss)
    number = nested(8, b"\x08\x01" + nested(4, packed)) if as_tensor else b"\x15" + packed
    summary = nested(1, nested(1, tag.encode()) + number)
    return frame(b"\x09" + struct.pack("<d", unix_time) + b"\x10" + varint(step) + nested(5, summary))
