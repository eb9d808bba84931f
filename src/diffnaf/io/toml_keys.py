"""The keys of a scan.toml, and what each may hold."""

import re
import tomllib
from collections.abc import Callable, Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

import numpy as np

from diffnaf.errors import InputError
from diffnaf.io.files import naming, reading
from diffnaf.io.text import NUMBER, mm_per, read_text, to_number
from diffnaf.preparation.radiographs import Values
from diffnaf.scan import Unknown

FORMAT_VERSION = 1
_LENGTH = re.compile(rf"({NUMBER.pattern})\s*(\D*)")
_OTHER_NAMES = {"sod": "source_to_axis", "dso": "source_to_axis", "sdd": "source_to_detector", "pitch": "pixel"}
_OTHER_NAMES |= {"dsd": "source_to_detector", "shape": "raw_shape", "dtype": "raw_type", "pattern": "images"}

Reader = Callable[[Any], Any]


class Keys(dict[str, Any]):
    """Checked values, with lengths in mm."""

    def __init__(self) -> None:
        self.files: dict[str, Path] = {}

    def __missing__(self, key: str) -> Any:
        raise InputError(f"It needs the key {key}. Add it.")

    def folder_of(self, key: str) -> Path:
        """A path counts from the file that names it."""
        return self.files[key].parent


def read_keys(path: Path, text: str) -> Keys:
    """Those of a scan.toml, over those of the scanner's file that it names."""
    own, keys = _table(path, text), Keys()
    if "scanner" in own:
        scanner = path.parent / _text(own.pop("scanner"))
        with naming(scanner):
            shared = _table(scanner, read_text(scanner))
            if "scanner" in shared:
                raise InputError("A scanner's file cannot name another. Put its keys in one file.")
            _add(keys, shared, scanner)
    _add(keys, own, path)
    return keys


def _table(path: Path, text: str) -> dict[str, Any]:
    with reading(path, 'Write it as TOML, with lengths and names in quotes: pixel = "0.2 mm".'):
        table = tomllib.loads(text)
    return _known(table, ["scanner", *_readers(None)])


def _add(keys: Keys, table: dict[str, Any], path: Path) -> None:
    readers = _readers(mm_per(_text(table["unit"])) if "unit" in table else None)
    for key, value in table.items():
        try:
            keys[key], keys.files[key] = readers[key](value), path
        except InputError as error:
            raise InputError(f"{key}: {error}") from error


def _readers(unit: float | None) -> dict[str, Reader]:
    def length(value: Any) -> float:
        if isinstance(value, str) and (match := _LENGTH.fullmatch(value.strip())) and match[2]:
            return to_number(match[1]) * mm_per(match[2])
        number = _number(value)
        if unit is None:
            raise InputError(f'State its unit, as in "{number:g} mm", or add unit = "mm" to the file.')
        return number * unit

    return {
        "format_version": _version,
        "unit": mm_per,
        "layout": _one_of("circle", "ring", "arrays", "vectors"),
        "beam": _one_of("cone", "parallel"),
        "detector": _one_of("flat", "curved"),
        **dict.fromkeys(["source_to_axis", "source_to_detector", "axis_offset", "level_offset"], length),
        **dict.fromkeys(["rise_per_turn", "stagger"], length),
        **dict.fromkeys(["pixel", "source_spacing"], _several(length, 2)),
        **dict.fromkeys(["grid_voxel", "grid_centre"], _several(length, 3)),
        "grid_shape": _several(_whole, 3),
        "angles": _angles,
        "angle_unit": _one_of("degrees", "radians"),
        "axis": _one_of("vertical", "horizontal"),
        "rotation": _one_of("anticlockwise", "clockwise"),
        **dict.fromkeys(["roll", "air", "saturation"], _number),
        "sources": _several(_whole, 2, repeat=False),
        "vectors": lambda value: (
            _text(value) if isinstance(value, str) else np.array(_all(_several(_number, 12, False))(value))
        ),
        "calibrate": _all(_one_of(*get_args(Unknown)), fewest=0),
        **dict.fromkeys(["images", "flat", "dark", "mask"], _all(_text)),
        "values": _one_of(*get_args(Values)),
        "gain": lambda value: np.array(_all(_number)(value)),
        "raw_shape": _several(_whole, 2, repeat=False),
        "raw_type": _raw_type,
        "raw_header_bytes": lambda value: _whole(value, least=0),
    }


def _known(table: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    known = {}
    for written, value in table.items():
        if (key := written.lower().replace("-", "_")) not in names:
            near = [_OTHER_NAMES[key]] if key in _OTHER_NAMES else get_close_matches(key[:50], names, 1, 0.5)
            cure = f"Did you mean {near[0]}?" if near else f"The keys are {', '.join(names)}."
            raise InputError(f"Unknown key '{written[:50]}'. {cure}")
        if key in known:
            raise InputError(f"The key {key} stands twice. Remove one.")
        known[key] = value
    return known


def _version(value: Any) -> int:
    if _whole(value) > FORMAT_VERSION:
        raise InputError(f"This diffnaf reads up to version {FORMAT_VERSION}. Upgrade it.")
    return _whole(value)


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise InputError("Give text, in quotes.")
    return value.strip()


def _number(value: Any) -> float:
    return to_number(str(value).strip())


def _whole(value: Any, least: int = 1) -> int:
    if (number := _number(value)) % 1 or not least <= number < 2**31:
        raise InputError(f"Give whole numbers of {least} or more, not {value}.")
    return int(number)


def _one_of(*choices: str) -> Reader:
    def read(value: Any) -> str:
        if (choice := _text(value).lower().replace("counterclock", "anticlock")) not in choices:
            raise InputError(f"'{choice[:50]}' is not one of {', '.join(choices)}.")
        return choice

    return read


def _all(read: Reader, fewest: int = 1) -> Reader:
    """A list, or one value for a list of one."""

    def read_all(value: Any) -> list[Any]:
        values = value if isinstance(value, list) else [value]
        if len(values) < fewest:
            raise InputError("The list is empty.")
        return [read(each) for each in values]

    return read_all


def _several(read: Reader, count: int, repeat: bool = True) -> Reader:
    def read_several(value: Any) -> tuple[Any, ...]:
        values = _all(read)(value)
        if len(values) != count and not (repeat and len(values) == 1):
            raise InputError(f"Give {'one value or ' * repeat}a list of {count}, not {len(values)}.")
        return tuple(values * (count // len(values)))

    return read_several


def _angles(value: Any) -> Any:
    if isinstance(value, str):
        return _text(value)
    if not isinstance(value, dict):
        return np.array(_all(_number)(value))
    angles = {key: _number(each) for key, each in _known(value, ["first", "step", "last", "arc"]).items()}
    if len(angles.keys() - {"first"}) != 1:
        raise InputError("Give one of step, last and arc, as in { first = 0, step = 18 }.")
    return angles


def _raw_type(value: Any) -> np.dtype:
    order, _, name = _text(value).lower().rpartition(" ")
    _one_of("uint8", "uint16", "uint32", "int16", "int32", "float32", "float64")(name)
    return np.dtype(name).newbyteorder(
        ">" if order and _one_of("big-endian", "little-endian")(order)[0] == "b" else "<"
    )
