"""Text files with a row of numbers for each view or bead: vectors, angles and centres."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import BeamShape, Floats, Geometry
from diffnaf.io.files import naming, replacing
from diffnaf.io.text import MOST_VIEWS, NUMBER, read_text, to_number

Lines = list[tuple[int, str]]  # each with its number
_MEANING = "source xyz, detector centre xyz, column step xyz, row step xyz"
_OF_A_PARALLEL_BEAM = "ray direction xyz"
# A comma is a decimal mark if the line has its fields without it, and a separator otherwise.
_SEPARATORS = (re.compile(r"""[\s;|"':]+"""), re.compile(r"""[\s;|"':,]+"""))
_ANGLE = re.compile(r"angle|theta|deg|\brad(ians?)?\b|\N{DEGREE SIGN}", re.IGNORECASE)
_NAMED_UNIT = re.compile(r"(?<![a-z])(?:(rad(?:ians?)?)|deg(?:rees?)?)(?![a-z])|\N{DEGREE SIGN}", re.IGNORECASE)
_UNIT_AFTER = re.compile(
    r"(?<=[\d.])\s*(?:[\N{DEGREE SIGN}\xba\u02da]|(?:deg(?:rees?)?|rad(?:ians?)?)\b)", re.IGNORECASE
)
_DAMAGED_NUMBER = re.compile(r"[-+.,\dOl]+|[^\w\s]{0,3}[-+.,\d]*\d[a-z]?[^\w\s]{0,3}|(?i:[-+]?(nan|inf|n/?a))|#.*")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]{3,6}[!?]).*")  # but not a spreadsheet's error
_DATE = re.compile(r"\d+([-./])\d+\1\d+|-+")
_MOST_TITLE_LINES = 10


def read_vectors(path: Path) -> Floats:
    """[views, 12]."""
    return _read_table(path, list(_lines(path)), 12, f"12 for each view: {_MEANING}")


def write_vectors(geometry: Geometry, path: Path) -> None:
    meaning = _MEANING if geometry.beam == "cone" else _MEANING.replace("source xyz", _OF_A_PARALLEL_BEAM)
    np.savetxt(path, geometry.stated(), "%.12g", header=f"{meaning} (mm)")


def beam_in_heading(text: str) -> BeamShape:
    """Of a table of vectors."""
    return "parallel" if _OF_A_PARALLEL_BEAM in " ".join(text.lower().split(maxsplit=50)[:50]) else "cone"


def read_beads(path: Path) -> Floats:
    """[beads, xyz]. A heading may name the columns in another order."""
    table = _read_table(path, list(_lines(path)), 3, "x, y and z in mm for each bead")
    for line in read_text(path).lower().splitlines()[:_MOST_TITLE_LINES]:
        words = re.findall("[a-z]+", line)
        names = [word for word in words if word in ("x", "y", "z")]
        if sorted(names) == ["x", "y", "z"] and len({*words} - {*names, "mm"}) <= 2:  # more would be a sentence
            return table[:, np.argsort(names)]
    return table


def write_beads(centres: Floats, path: Path) -> None:
    with replacing(path) as draft:
        np.savetxt(draft, centres, "%.6f", header="x y z (mm)")


def read_column(path: Path) -> Floats:
    """A number for each view: one on each line, or all on one."""
    return _read_table(path, _as_column(list(_lines(path))), 1, "one number on each line")[:, 0]


def _as_column(lines: Lines) -> Lines:
    return [(lines[0][0], field) for field in _fields(lines[0][1], 3, np.inf)] if len(lines) == 1 else lines


def read_angles(path: Path, unit: str | None = None) -> Floats:
    """In degrees. The file holds one on each line, or all on one, or a table whose heading names their column."""
    lines = list(_lines(path))
    written = " ".join(line for _, line in lines)
    if unit is None and (units := {bool(match[1]) for match in _NAMED_UNIT.finditer(written)}):
        unit = None if len(units) > 1 else "radians" if units.pop() else "degrees"
    lines = _as_column([(number, _UNIT_AFTER.sub("", line).strip("[] ")) for number, line in lines])
    with naming(path):
        angles = _named_column(path, lines)
        if angles is None:
            angles = _read_table(path, lines, 1, "one angle on each line")[:, 0]
        # Some programs write the number of angles above them. It does not follow their trend.
        if len(angles) > 4 and angles[0] == len(angles) - 1 and _is_astray(angles):
            angles = angles[1:]
        return in_degrees(angles, unit)


def in_degrees(angles: Floats, unit: str | None) -> Floats:
    """Small angles without a unit are taken as degrees only if they are round numbers."""
    is_round = len(angles) < 5 or np.allclose(angles, angles.round(3 if np.ptp(np.diff(angles)) < 1e-9 else 1), 0, 1e-9)
    if unit is None and not is_round and np.abs(angles).max() <= 2.001 * np.pi:
        raise InputError(
            f"The angles span only {np.ptp(angles):.3g}, as if they were radians. State angle_unit as "
            '"radians" or "degrees".'
        )
    return np.degrees(angles) if unit == "radians" else angles


def _is_astray(angles: Floats) -> bool:
    steps = np.diff(angles)
    return bool(np.ptp(np.sign(steps[1:])) == 0 and not 0 < steps[0] / np.median(steps[1:]) < 3)


def _named_column(path: Path, lines: Lines) -> Floats | None:
    for at, (_, heading) in enumerate(lines[:_MOST_TITLE_LINES]):
        names = re.split(r"\s*[,;\t|]\s*" if re.search(r"[,;\t|]", heading) else r"\s+(?![(\[])", heading)
        columns = [column for column, name in enumerate(names) if _ANGLE.search(name)]
        if len(names) < 2 or len(columns) != 1:
            continue
        below = [(number, line) for number, line in lines[at + 1 :] if re.search(r"\d", line)]
        rows = {number: _fields(line, len(names), len(names), columns) for number, line in below}
        # Below a mere title, 1,5 is one number.
        is_title = "," not in heading and all(NUMBER.fullmatch(line) for _, line in below)
        if rows and not is_title and 2 * sum(len(row) == len(names) for row in rows.values()) > len(rows):
            for number, row in rows.items():
                if len(row) != len(names) or not NUMBER.fullmatch(row[columns[0]]):
                    raise InputError(f"{path}, line {number}: it has no number under '{names[columns[0]]}'. Give one.")
            return np.array([to_number(row[columns[0]]) for row in rows.values()])
    return None


def _read_table(path: Path, lines: Lines, width: int, meaning: str) -> Floats:
    """[views, width]. Empty rows, titles above the first row, and a first column that counts the rows are left out."""
    rows: list[list[str]] = []
    counted = _counts_its_rows(lines, width)
    # pandas heads the columns with their numbers.
    is_headed = (
        bool(lines) and (counted or width > 1) and _fields(lines[0][1], width, width) == [*map(str, range(width))]
    )
    for number, line in lines[is_headed:]:
        fields = _fields(line, width + counted, width + counted)
        numeric = [field for field in fields if NUMBER.fullmatch(field)]
        if len(numeric) == len(fields) == width + counted:
            rows.append(fields[counted:])
        elif fields and (rows or (len(numeric) > max(width + counted, len(fields)) / 2)):
            fault = next(
                (f"'{f[:30]}' is not a number" for f in fields if not NUMBER.fullmatch(f)),
                f"it has {len(fields)} numbers",
            )
            raise InputError(f"{path}, line {number}: {fault}. Give {meaning}.")
        elif len(fields) == 1 == width and _DAMAGED_NUMBER.fullmatch(line) and not _DATE.fullmatch(line):
            raise InputError(f"{path}, line {number}: '{line[:30]}' is not a number. Give {meaning}.")
    if not rows:
        raise InputError(f"{path} has no row of {width} numbers. Give {meaning}.")
    if {".", ","} <= set("".join(map("".join, rows))):
        raise InputError(f"{path} has both points and commas within numbers. Use one decimal mark, and no grouping.")
    with naming(path):
        return np.array([[to_number(field) for field in row] for row in rows])


def _counts_its_rows(lines: Lines, width: int) -> bool:
    rows = [_fields(line, width + 1, width + 1) for _, line in lines]
    rows = [row for row in rows if len(row) == width + 1 and row[0].isdecimal() and NUMBER.fullmatch(row[1])]
    if len(rows) < 2 or [row[0].lstrip("0") for row in rows[:2]] not in (["", "1"], ["1", "2"]):
        return False
    if any(int(row[0][:9]) != number for number, row in enumerate(rows, int(rows[0][0][-1]))):
        return False
    # 0,5 and 1,5 could be decimals in steps of 1. Then what follows the comma hardly changes, or begins with a 0.
    seconds = [row[1] for row in rows]
    is_padded = any(re.fullmatch(r"0\d+", second) for second in seconds)
    return width > 1 or (len(set(seconds)) > max(len(rows) / 2, 2) and not is_padded)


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
        if line := _COMMENT.sub("", line).strip():
            if (count := count + 1) > 2 * MOST_VIEWS:
                raise InputError(f"{path} has too many lines. A scan may have up to {MOST_VIEWS} views.")
            yield number, line


def _fields(line: str, fewest: int, most: float, numeric: Sequence[int] = (0,)) -> list[str]:
    for separator in _SEPARATORS:
        fields = [field for part in separator.split(line) if (field := part.strip(","))]
        if fewest <= len(fields) <= most and all(NUMBER.fullmatch(fields[column]) for column in numeric):
            break
    return fields
