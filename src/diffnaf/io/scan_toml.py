"""scan.toml: a short description, written by hand, of any scanner."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.layouts import Turntable, angle_facts, check_distances, source_arrays, source_ring
from diffnaf.core.scan import Unknown
from diffnaf.io.description import Description, refuse_unless_flat_cone, with_references
from diffnaf.io.images import ImageFiles, Raw
from diffnaf.io.series import matching_images, numbered_images
from diffnaf.io.tables import read_table, read_vectors
from diffnaf.io.toml_keys import Keys, read_keys
from diffnaf.preparation.radiographs import Radiographs, Stack

_DISTANCES = ("source_to_axis", "source_to_detector", "pixel")
_TURNTABLE = ("axis", "rotation", "axis_offset", "level_offset", "roll", "rise_per_turn")
_KEYS_OF_LAYOUT = {
    "circle": (*_DISTANCES, "angles", *_TURNTABLE),
    "ring": (*_DISTANCES, "angles", "stagger"),
    "arrays": (*_DISTANCES, "angles", "sources", "source_spacing"),
    "vectors": ("vectors",),
}


def read_scan_toml(path: Path, text: str) -> Description:
    keys = read_keys(path, text)
    refuse_unless_flat_cone(keys.get("beam") == "parallel", keys.get("detector") == "curved")
    layout = keys.get("layout", "vectors" if "vectors" in keys else "circle")
    if stray := [
        key for names in _KEYS_OF_LAYOUT.values() for key in names if key in set(keys) - {*_KEYS_OF_LAYOUT[layout]}
    ]:
        raise InputError(f"{stray[0]} has no meaning in the layout '{layout}'. Remove it, or name another layout.")

    def place(images: Stack) -> Geometry:
        geometry = _geometry(keys, layout, len(images), (images.shape[1], images.shape[2]))
        if len(geometry) != len(images):
            raise InputError(f"It describes {len(geometry)} views, but there are {len(images)} images. Give one each.")
        return geometry

    facts: dict[str, Any] = {"layout": layout}
    if layout != "vectors":
        check_distances(*(keys[key] for key in _DISTANCES))
        facts |= {f"{key}_mm": keys[key] for key in _DISTANCES}
        if layout == "circle" and not isinstance(keys["angles"], dict):
            facts |= angle_facts(_degrees(keys, 0))
    grid = Grid(keys["grid_shape"], keys["grid_voxel"], keys.get("grid_centre", 0)) if "grid_shape" in keys else None
    unknowns, assumed = _left_open(keys, layout)
    return Description(
        "scan.toml", path, lambda: _radiographs(keys, path.parent), place, facts, unknowns, assumed, grid
    )


def _left_open(keys: Keys, layout: str) -> tuple[frozenset[Unknown], tuple[str, ...]]:
    unstated: dict[Unknown, str] = {"sense": "rotation", "offset": "axis_offset", "roll": "roll"}
    unstated = {unknown: key for unknown, key in unstated.items() if key not in keys and layout == "circle"}
    assumed = (f"Not stated, and taken as anticlockwise or 0 to start with: {', '.join(unstated.values())}.",)
    stationary = layout in ("ring", "arrays") or (layout == "vectors" and _vectors(keys, (1, 1)).has_fixed_panels())
    return frozenset(keys.get("calibrate", ["sources"] if stationary else unstated)), assumed if unstated else ()


def _radiographs(keys: Keys, folder: Path) -> Radiographs:
    raw = Raw(keys["raw_shape"], keys["raw_type"], keys.get("raw_header_bytes", 0)) if "raw_shape" in keys else None

    def named(key: str, home: Path) -> ImageFiles:
        bare = raw if not keys[key][0].lower().endswith((".tif", ".tiff", ".png", ".npy")) else None
        return matching_images(home, keys[key], bare)

    detector = {key: keys.get(key) for key in ("values", "air", "saturation", "gain")}
    references: dict[str, Any] = {
        f"{key}s": named(key, keys.folder_of(key)) for key in ("flat", "dark", "mask") if key in keys
    }
    # Even where the scanner's file gives their pattern, the views are the scan's own.
    images = named("images", folder) if "images" in keys else numbered_images(folder, None)
    others = {path for files in references.values() for path in files.paths}
    if set(images.paths) - others:  # *.tif also matches them, but one HDF5 file may hold them all
        images = images.without(others)
    return replace(with_references(images, folder, **detector), **references)


def _geometry(keys: Keys, layout: str, views: int, shape: tuple[int, int]) -> Geometry:
    if layout == "vectors":
        return _vectors(keys, shape)
    distances = {key: keys[key] for key in _DISTANCES}
    if layout == "ring":
        return source_ring(_degrees(keys, views), detector_shape=shape, stagger=keys.get("stagger", 0), **distances)
    if layout == "arrays":
        arrays = {key: keys[key] for key in ("sources", "source_spacing")}
        if views % np.prod(keys["sources"]):
            raise InputError(f"There are {views} images, but {np.prod(keys['sources'])} sources face each panel.")
        return source_arrays(
            _degrees(keys, views // np.prod(keys["sources"])), detector_shape=shape, **arrays, **distances
        )
    horizontal = keys.get("axis") == "horizontal"
    across, along = (0, 1) if horizontal else (1, 0)
    table = Turntable(
        **distances,
        degrees=_degrees(keys, views) * (-1 if keys.get("rotation") == "clockwise" else 1),
        axis_column=(shape[across] - 1) / 2 + keys.get("axis_offset", 0) / keys["pixel"][across],
        central_row=(shape[along] - 1) / 2 + keys.get("level_offset", 0) / keys["pixel"][along],
        roll=keys.get("roll", 0),
        horizontal=horizontal,
        rise=keys.get("rise_per_turn", 0),
    )
    return table.geometry(shape)


def _vectors(keys: Keys, shape: tuple[int, int]) -> Geometry:
    given = keys["vectors"]
    table = read_vectors(keys.folder_of("vectors") / given) if isinstance(given, str) else given
    return Geometry(table * keys["unit"], shape)


def _degrees(keys: Keys, count: int) -> Floats:
    angles = keys["angles"]
    if isinstance(angles, str):
        angles = read_table(keys.folder_of("angles") / angles, 1, "one angle on each line")[:, 0]
    elif isinstance(angles, dict):
        first = angles.get("first", 0)
        step = angles["step"] if "step" in angles else angles["arc"] / count if "arc" in angles else None
        angles = first + np.arange(count) * ((angles["last"] - first) / max(count - 1, 1) if step is None else step)
    return np.degrees(angles) if keys.get("angle_unit") == "radians" else angles
