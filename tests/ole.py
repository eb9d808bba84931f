"""Write an OLE compound file of version 3, whose streams are all small enough for its mini stream."""

import struct
from itertools import pairwise

import numpy as np

FREE, END, FAT = 0xFFFFFFFF, 0xFFFFFFFE, 0xFFFFFFFD


def chained(parts, size):
    """The parts in whole sectors, the table that links those, and the first sector of each part."""
    content, table, starts = b"", [], []
    for part in parts:
        count = -(-len(part) // size)
        starts.append(len(table))
        table += [*range(len(table) + 1, len(table) + count), END]
        content += part.ljust(count * size, b"\0")
    return content, table, starts


def numbers(table, count):
    return np.array([*table, *[FREE] * (count - len(table))], "<u4").tobytes()


def write_ole(path, streams):
    assert max(map(len, streams.values())) < 4096
    mini, mini_table, starts = chained(streams.values(), 64)
    folders = {name.rpartition("/")[0] for name in streams}
    names = ["", *sorted(folders), *streams]
    right, child = {}, {}
    for parent in "", *folders:
        inside = [number for number, name in enumerate(names) if name and name.rpartition("/")[0] == parent]
        inside.sort(key=lambda number: (len(names[number]), names[number].upper()))
        child[parent], right = inside[0], right | dict(pairwise(inside))
    directory, starts = b"", dict(zip(streams, starts, strict=True))
    for number, name in enumerate(names):
        label = (name.rpartition("/")[2] or "Root Entry").encode("utf-16-le") + b"\0\0"
        kind, size = (2, len(streams[name])) if name in streams else (1, 0) if name else (5, len(mini))
        links = FREE, right.get(number, FREE), child.get(name, FREE)
        directory += struct.pack("<64sHBB3I36xIQ", label, len(label), kind, 1, *links, starts.get(name, 0), size)
    mini_sectors = -(-len(mini_table) // 128)
    body, table, (_, at_mini_table, at_directory) = chained(
        [mini, numbers(mini_table, 128 * mini_sectors), directory], 512
    )
    sectors = -(-len(table) // 127)
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16x5H10x8I", 62, 3, 0xFFFE, 9, 6, sectors, at_directory, 0, 4096, at_mini_table, mini_sectors, END, 0
    )
    header += numbers(range(len(table), len(table) + sectors), 109)
    path.write_bytes(header + body + numbers(table + [FAT] * sectors, 128 * sectors))
