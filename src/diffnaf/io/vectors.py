"""vectors.txt: twelve numbers for each view."""

import re
from pathlib import Path

import numpy as np

from diffnaf.errors import InputError
from diffnaf.geometry import Floats, Geometry
from diffnaf.io.files import reading

_MEANING = "source xyz, detector centre xyz, column step xyz, row step xyz"
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# A comma is a decimal mark if the line has twelve fields without it, and a separator otherwise.
_SEPARATORS = (re.compile(r"""[\s;|"']+"""), re.compile(r"""[\s;|"',]+"""))


def read_vectors(path: Path) -> Floats:
    """[views, 12]. Comments after #, empty rows and titles above the first row are passed over."""
    with reading(path, "Save it as UTF-8 text."):
        text = path.read_text("utf-8-sig", errors="replace")
    rows: list[list[str]] = []
    for number, line in enumerate(text.replace("\N{MINUS SIGN}", "-").splitlines(), 1):
        fields = _fields(line.partition("#")[0])
        numeric = [field for field in fields if _NUMBER.fullmatch(field)]
        if len(numeric) == len(fields) == 12:
            rows.append(fields)
        elif fields and (rows or len(numeric) > 6):
            fault = next(
                (f"'{f[:30]}' is not a number" for f in fields if f not in numeric), f"it has {len(fields)} numbers"
            )
            raise InputError(f"{path}, line {number}: {fault}. Give 12 for each view: {_MEANING}.")
    if not rows:
        raise InputError(f"{path} has no row of 12 numbers. Save it as UTF-8 text, a view on each line: {_MEANING}.")
    if {".", ","} <= set("".join(map("".join, rows))):
        raise InputError(f"{path} has both points and commas within numbers. Use one decimal mark, and no grouping.")
    return np.array([[float(field.replace(",", ".")) for field in row] for row in rows])


def write_vectors(geometry: Geometry, path: Path) -> None:
    np.savetxt(path, geometry.vectors.reshape(-1, 12), "%.12g", header=f"{_MEANING} (mm)")


def _fields(line: str) -> list[str]:
    for separator in _SEPARATORS:
        fields = [field for part in separator.split(line) if (field := part.strip(","))]
        if len(fields) == 12:
            break
    return fields
