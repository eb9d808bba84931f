"""Text files with a row of numbers for each view: vectors and angles."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.io.files import naming
from diffnaf.io.text import MOST_VIEWS, NUMBER, read_text, to_number

_MEANING = "source xyz, detector centre xyz, column step xyz, row step xyz"
# A comma is a decimal mark if the line has its fields without it, and a separator otherwise.
_SEPARATORS = (re.compile(r"""[\s;|"':]+"""), re.compile(r"""[\s;|"':,]+"""))


def read_vectors(path: Path) -> Floats:
    """[views, 12]."""
    return read_table(path, 12, f"12 for each view: {_MEANING}")


def write_vectors(geometry: Geometry, path: Path) -> None:
    np.savetxt(path, geometry.vectors.reshape(-1, 12), "%.12g", header=f"{_MEANING} (mm)")


def read_table(path: Path, width: int, meaning: str) -> Floats:
    """[views, width]. Comments after #, empty rows and titles above the first row are passed over."""
    rows: list[list[str]] = []
    for number, line in _lines(path):
        fields = _fields(line, width, width)
        numeric = [field for field in fields if NUMBER.fullmatch(field)]
        if len(numeric) == len(fields) == width:
            rows.append(fields)
        elif fields and (rows or (len(numeric) > max(width, len(fields)) / 2)):
            fault = next(
                (f"'{f[:30]}' is not a number" for f in fields if not NUMBER.fullmatch(f)),
                f"it has {len(fields)} numbers",
            )
            raise InputError(f"{path}, line {number}: {fault}. Give {meaning}.")
    if not rows:
        raise InputError(f"{path} has no row of {width} numbers. Give {meaning}.")
    if {".", ","} <= set("".join(map("".join, rows))):
        raise InputError(f"{path} has both points and commas within numbers. Use one decimal mark, and no grouping.")
    with naming(path):
        return np.array([[to_number(field) for field in row] for row in rows])


def read_numbered_angles(path: Path) -> Floats:
    """A scanner's log with a line for each image: its number, its angle and perhaps more, below a heading."""
    angles: list[float] = []
    for number, line in _lines(path):
        fields = _fields(line, 2, np.inf)
        if len(fields) > 1 and fields[0].isdecimal() and NUMBER.fullmatch(fields[1]):
            if fields[0].lstrip("0") == str(len(angles) + 1):
                with naming(path):
                    angles.append(to_number(fields[1]))
            elif angles:
                raise InputError(f"{path}, line {number}: image {len(angles) + 1} should come next. Restore the file.")
        elif fields and len(angles) > 1:
            raise InputError(f"{path}, line {number}: it is not an image's number and angle. Restore the file.")
    if not angles:
        raise InputError(f"{path} lists no angles. Restore the file.")
    return np.array(angles)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    count = 0
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line := line.partition("#")[0].strip():
            if (count := count + 1) > 2 * MOST_VIEWS:
                raise InputError(f"{path} has too many lines. A scan may have up to {MOST_VIEWS} views.")
            yield number, line


def _fields(line: str, fewest: int, most: float) -> list[str]:
    for separator in _SEPARATORS:
        fields = [field for part in separator.split(line) if (field := part.strip(","))]
        if fewest <= len(fields) <= most and NUMBER.fullmatch(fields[0]):
            break
    return fields
