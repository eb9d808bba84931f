"""The keys of a scan.toml, and what each may hold."""

import re
from pathlib import Path
from typing import Any, get_args

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.scan import Unknown
from diffnaf.io.files import naming
from diffnaf.io.text import NUMBER, mm_per, read_text, to_number
from diffnaf.io.toml_values import (
    Reader,
    each,
    known_keys,
    number,
    one_of,
    read_toml,
    several,
    table_of,
    text,
    version_up_to,
    whole,
)
from diffnaf.preparation.radiographs import Values

FORMAT_VERSION = 1
_LENGTH = re.compile(rf"({NUMBER.pattern})\s*(\D*)")
_OTHER_NAMES = {"sod": "source_to_axis", "dso": "source_to_axis", "sdd": "source_to_detector", "pitch": "pixel"}
_OTHER_NAMES |= {"dsd": "source_to_detector", "shape": "raw_shape", "dtype": "raw_type", "pattern": "images"}


class Keys(dict[str, Any]):
    """Checked values, with lengths in mm."""

    def __init__(self) -> None:
        self.files: dict[str, Path] = {}

    def __missing__(self, key: str) -> Any:
        raise InputError(f"It needs the key {key}. Add it.")

    def folder_of(self, key: str) -> Path:
        """A path counts from the file that names it."""
        return self.files[key].parent


def read_keys(path: Path, written: str) -> Keys:
    """Those of a scan.toml, over those of the scanner's file that it names."""
    own, keys = _table(path, written), Keys()
    if "scanner" in own:
        scanner = path.parent / text(own.pop("scanner"))
        with naming(scanner):
            shared = _table(scanner, read_text(scanner))
            if "scanner" in shared:
                raise InputError("A scanner's file cannot name another. Put its keys in one file.")
            _add(keys, shared, scanner)
    _add(keys, own, path)
    return keys


def _table(path: Path, written: str) -> dict[str, Any]:
    return known_keys(read_toml(path, written), ["scanner", *_readers(None)], _OTHER_NAMES)


def _add(keys: Keys, table: dict[str, Any], path: Path) -> None:
    keys.update(table_of(_readers(mm_per(text(table["unit"])) if "unit" in table else None))(table))
    keys.files |= dict.fromkeys(table, path)


def _readers(unit: float | None) -> dict[str, Reader]:
    def length(value: Any) -> float:
        if isinstance(value, str) and (match := _LENGTH.fullmatch(value.strip())) and match[2]:
            return to_number(match[1]) * mm_per(match[2])
        bare = number(value)
        if unit is None:
            raise InputError(f'State its unit, as in "{bare:g} mm", or add unit = "mm" to the file.')
        return bare * unit

    return {
        "format_version": version_up_to(FORMAT_VERSION),
        "unit": mm_per,
        "layout": one_of("circle", "ring", "arrays", "vectors"),
        "beam": one_of("cone", "parallel"),
        "detector": one_of("flat", "curved"),
        **dict.fromkeys(["source_to_axis", "source_to_detector", "axis_offset", "level_offset"], length),
        **dict.fromkeys(["rise_per_turn", "stagger"], length),
        **dict.fromkeys(["pixel", "source_spacing"], several(length, 2)),
        **dict.fromkeys(["grid_voxel", "grid_centre"], several(length, 3)),
        "grid_shape": several(whole, 3),
        "angles": _angles,
        "angle_unit": one_of("degrees", "radians"),
        "axis": one_of("vertical", "horizontal"),
        "rotation": one_of("anticlockwise", "clockwise"),
        **dict.fromkeys(["roll", "air", "saturation"], number),
        "sources": several(whole, 2, repeat=False),
        "vectors": lambda value: (
            text(value) if isinstance(value, str) else np.array(each(several(number, 12, False))(value))
        ),
        "calibrate": each(one_of(*get_args(Unknown)), fewest=0),
        **dict.fromkeys(["images", "flat", "dark", "mask"], each(text)),
        "values": one_of(*get_args(Values)),
        "gain": lambda value: np.array(each(number)(value)),
        "raw_shape": several(whole, 2, repeat=False),
        "raw_type": _raw_type,
        "raw_header_bytes": lambda value: whole(value, least=0),
    }


def _angles(value: Any) -> Any:
    if isinstance(value, str):
        return text(value)
    if not isinstance(value, dict):
        return np.array(each(number)(value))
    angles = table_of(dict.fromkeys(["first", "step", "last", "arc"], number))(value)
    if len(angles.keys() - {"first"}) != 1:
        raise InputError("Give one of step, last and arc, as in { first = 0, step = 18 }.")
    return angles


def _raw_type(value: Any) -> np.dtype:
    order, _, name = text(value).lower().rpartition(" ")
    one_of("uint8", "uint16", "uint32", "int16", "int32", "float32", "float64")(name)
    return np.dtype(name).newbyteorder(">" if order and one_of("big-endian", "little-endian")(order)[0] == "b" else "<")
