"""scan.toml: a short description, written by hand, of any scanner."""

from collections.abc import Collection
from math import isclose, prod
from pathlib import Path
from typing import Any

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.layouts import (
    PARALLEL,
    Turntable,
    angle_facts,
    beam_facts,
    check_distances,
    source_arrays,
    source_ring,
)
from diffnaf.core.scan import Unknown
from diffnaf.io.description import Description, refuse_if_curved, with_direction_assumed, with_wobble
from diffnaf.io.image_formats import IMAGE_FILES, Raw
from diffnaf.io.numbering import Expected
from diffnaf.io.references import with_references
from diffnaf.io.scan_keys import AngleRange, ScanKeys, read_keys
from diffnaf.io.scanners.beamline import read_beamline
from diffnaf.io.series import matching_images, matching_views, named_hdf5, numbered_images
from diffnaf.io.tables import beam_in_heading, in_degrees, read_angles, read_vectors
from diffnaf.io.text import read_text
from diffnaf.preparation.radiographs import Radiographs, Stack

_DISTANCES = ("source_to_axis", "source_to_detector", "pixel")
_TURNTABLE = ("axis", "rotation", "axis_offset", "level_offset", "roll", "rise_per_turn")
_KEYS_OF_LAYOUT = {
    "circle": (*_DISTANCES, "angles", *_TURNTABLE),
    "ring": (*_DISTANCES, "angles", "stagger"),
    "arrays": (*_DISTANCES, "angles", "sources", "source_spacing"),
    "vectors": ("vectors",),
    "turntable": ("angles", "rotation"),  # a calibrated one
}
_OF_EACH_SCAN: frozenset[Unknown] = frozenset(["sense", "wobble"])
_GEOMETRY = frozenset(["layout"]).union(*_KEYS_OF_LAYOUT.values())


def read_scan_toml(path: Path, text: str) -> Description:
    keys = read_keys(path, text)
    refuse_if_curved(keys.detector == "curved")
    keys, beamline = _over_a_beamline_file(keys, path.parent)
    keys, layout = _with_layout(keys)
    if stray := (keys.model_fields_set & _GEOMETRY) - {"layout", *_KEYS_OF_LAYOUT[layout]}:
        raise InputError(f"{min(stray)} has no meaning in the layout '{layout}'. Remove it, or name another layout.")
    keys, on_the_beam = _with_beam(keys, layout)

    def place(images: Stack) -> Geometry:
        geometry = _geometry(keys, layout, len(images), (images.shape[1], images.shape[2]))
        if _may_repeat(keys) and not len(images) % len(geometry):
            geometry = geometry[np.arange(len(images)) % len(geometry)]
        if len(geometry) != len(images):
            raise InputError(
                f"It describes {len(geometry)} views, but there are {len(images)} images. Give one image for each "
                "view, and restore any that are missing."
            )
        return keys.calibrated.applied(geometry) if keys.calibrated else geometry

    facts: dict[str, Any] = {"layout": layout, "beam": keys.beam}
    if layout not in ("vectors", "turntable"):
        check_distances(*map(keys.needs, _DISTANCES))
        facts |= beam_facts(keys.source_to_axis, keys.needs("source_to_detector")) | {"pixel_mm": keys.pixel}
        if layout == "circle" and not isinstance(keys.needs("angles"), AngleRange):
            facts |= angle_facts(_degrees(keys, 0))
    grid = Grid(keys.grid_shape, keys.needs("grid_voxel"), keys.grid_centre) if keys.grid_shape else None
    unknowns, assumed = _left_open(keys, layout)
    is_turn = layout != "arrays" and not keys.rise_per_turn and isinstance(keys.angles, AngleRange)
    is_turn = is_turn and isclose(abs(keys.angles.extent()) * _degrees_per_unit(keys), 360, rel_tol=1e-3)
    described = Description(
        "scan.toml",
        path,
        lambda: _radiographs(keys, layout, path.parent, beamline),
        place,
        facts,
        unknowns,
        (*_taken_from(beamline, keys), *on_the_beam, *assumed),
        grid,
        is_turn,
        keys.corrections,
        keys.known(),
        keys.timing,
    )
    return with_direction_assumed(described)


def _over_a_beamline_file(keys: ScanKeys, folder: Path) -> tuple[ScanKeys, Description | None]:
    """An NXtomo or Data Exchange file as the images brings its flats and darks, and its angles if none are stated."""
    named = keys.images and named_hdf5(folder, keys.images)
    beamline = read_beamline(named[0], folder, named[1]) if named else None
    if beamline is None or keys.angles is not None or keys.vectors is not None:
        return keys, beamline
    return keys.model_copy(update={"angles": beamline.degrees, "angle_unit": "degrees"}), beamline


def _taken_from(beamline: Description | None, keys: ScanKeys) -> list[str]:
    if beamline is None or keys.angles is not beamline.degrees:
        return []
    return [f"The angles are those of {beamline.path.name}.", *(note for note in beamline.assumed if "angles" in note)]


def _with_beam(keys: ScanKeys, layout: str) -> tuple[ScanKeys, tuple[str, ...]]:
    """A calibrated scanner or a table's heading may tell of a parallel beam too. Also returns notes."""
    heading = isinstance(keys.vectors, Path) and beam_in_heading(read_text(keys.vectors))
    if "parallel" not in (keys.beam, keys.calibrated and keys.calibrated.beam, heading):
        return keys, ()
    if layout in ("ring", "arrays"):
        raise InputError(f"The layout '{layout}' has point sources, so its beam cannot be parallel.")
    unused = [key for key in _DISTANCES[:2] if getattr(keys, key) is not None]
    notes = (f"The beam is parallel, so these play no part: {', '.join(unused)}.",) if unused else ()
    return keys.model_copy(update={"beam": "parallel", **dict.fromkeys(_DISTANCES[:2], PARALLEL)}), notes


def _may_repeat(keys: ScanKeys) -> bool:
    """In a series, the listed views may be taken over and over."""
    return keys.frames is not None or keys.times is not None


def _with_layout(keys: ScanKeys) -> tuple[ScanKeys, str]:
    """A calibrated scanner supplies what a scan leaves out of its nominal geometry."""
    layout: str = keys.layout or ("circle" if keys.vectors is None else "vectors")
    if (scanner := keys.calibrated) is None:
        return keys, layout
    stated, usual = keys.model_fields_set & _GEOMETRY, dict[str, Any]()
    if scanner.axis is None and not stated:
        layout, usual = "vectors", {"vectors": np.array(scanner.nominal_vectors), "unit": 1.0}
    elif scanner.axis is not None and layout == "circle":
        layout = "turntable" if stated <= {*_KEYS_OF_LAYOUT["turntable"]} else layout
        usual = {"rotation": scanner.rotation} if "rotation" not in stated else {}
        usual |= {"angles": np.array(scanner.angles), "angle_unit": "degrees"} if keys.angles is None else {}
    return keys.model_copy(update=usual), layout


def _left_open(keys: ScanKeys, layout: str) -> tuple[frozenset[Unknown], tuple[str, ...]]:
    if keys.calibrated:
        note = "The scanner's calibrated geometry takes the place of the nominal one."
        return frozenset(keys.calibrate or ()) & _OF_EACH_SCAN, (note,)
    unstated: dict[Unknown, str] = {"sense": "rotation", "offset": "axis_offset", "roll": "roll"}
    unstated = {unknown: key for unknown, key in unstated.items() if key not in keys.stated() and layout == "circle"}
    assumed = (f"Not stated, and taken as anticlockwise or 0 to start with: {', '.join(unstated.values())}.",)
    stationary = layout in ("ring", "arrays") or (layout == "vectors" and _vectors(keys, (1, 1)).has_fixed_panels())
    usual: Collection[Unknown] = ["sources"] if stationary else with_wobble(unstated)
    return frozenset(usual if keys.calibrate is None else keys.calibrate), assumed if unstated else ()


def _radiographs(keys: ScanKeys, layout: str, folder: Path, beamline: Description | None) -> Radiographs:
    def raw_for(patterns: list[str]) -> Raw | None:
        if keys.raw_shape is None or patterns[0].lower().endswith((*IMAGE_FILES, ".npy")):
            return None
        return Raw(keys.raw_shape, keys.needs("raw_type"), keys.raw_header_bytes)

    given = {f"{key}s": patterns for key in ("flat", "dark", "mask") if (patterns := getattr(keys, key))}
    references = {name: matching_images(home, names, raw_for(names)) for name, (home, names) in given.items()}
    others, expected = {path for files in references.values() for path in files.paths}, _expected(keys, layout)
    stated: dict[str, Any] = {key: getattr(keys, key) for key in ("values", "air", "saturation", "gain")} | references
    if beamline:
        own: Any = beamline.find()
        return with_references(own.images, folder, **{"flats": own.flats, "darks": own.darks} | stated)
    # Even where the scanner's file gives their pattern, the views are the scan's own.
    if keys.images:
        views = matching_views(folder, keys.images, raw_for(keys.images), expected, others)
    else:
        views = numbered_images(folder, expected, others=others)
    return with_references(views, folder, **stated)


def _expected(keys: ScanKeys, layout: str) -> Expected:
    if _may_repeat(keys):
        return Expected([])
    if layout == "vectors":
        return Expected([len(_vectors(keys, (1, 1)))])
    listed = [] if isinstance(keys.angles, AngleRange) else [len(_degrees(keys, 0))]
    if layout == "arrays":
        return Expected([count * prod(keys.needs("sources")) for count in listed])
    return Expected(listed, lambda count: _degrees(keys, count))


def _geometry(keys: ScanKeys, layout: str, views: int, shape: tuple[int, int]) -> Geometry:
    if layout == "vectors":
        return _vectors(keys, shape)
    sign = -1 if keys.rotation == "clockwise" else 1
    if layout == "turntable":
        return Geometry(keys.needs("calibrated").rigs()[0].at(sign * _degrees(keys, views)), shape)
    distances = {key: keys.needs(key) for key in _DISTANCES}
    if layout == "ring":
        return source_ring(_degrees(keys, views), detector_shape=shape, stagger=keys.stagger, **distances)
    if layout == "arrays":
        arrays = {key: keys.needs(key) for key in ("sources", "source_spacing")}
        if views % (each := prod(arrays["sources"])):
            raise InputError(f"There are {views} images, but {each} sources face each panel.")
        return source_arrays(_degrees(keys, views // each), detector_shape=shape, **arrays, **distances)
    across, along = (0, 1) if keys.axis == "horizontal" else (1, 0)
    table = Turntable(
        **distances,
        degrees=sign * _degrees(keys, views),
        axis_column=(shape[across] - 1) / 2 + keys.axis_offset / distances["pixel"][across],
        central_row=(shape[along] - 1) / 2 + keys.level_offset / distances["pixel"][along],
        roll=keys.roll,
        horizontal=keys.axis == "horizontal",
        rise=keys.rise_per_turn,
    )
    return table.geometry(shape)


def _vectors(keys: ScanKeys, shape: tuple[int, int]) -> Geometry:
    given = keys.needs("vectors")
    return Geometry((read_vectors(given) if isinstance(given, Path) else given) * keys.needs("unit"), shape, keys.beam)


def _degrees(keys: ScanKeys, count: int) -> Floats:
    angles = keys.needs("angles")
    if isinstance(angles, Path):
        return read_angles(angles, keys.angle_unit)
    if isinstance(angles, AngleRange):
        return angles.spread(count) * _degrees_per_unit(keys)
    return in_degrees(angles, keys.angle_unit)


def _degrees_per_unit(keys: ScanKeys) -> float:
    return 180 / np.pi if keys.angle_unit == "radians" else 1
