"""What a scan's files say and what is assumed of them, without reconstructing."""

import json
import math
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.field_of_view import choose_grid
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.layouts import geometry_facts
from diffnaf.core.resolution import binning_for
from diffnaf.io.description import Description
from diffnaf.io.files import guarding_inputs, protect_all_of
from diffnaf.io.scans import Source, describe, open_scan
from diffnaf.pipeline.framing import stated_box
from diffnaf.preparation.radiographs import Values
from diffnaf.report.pictures import is_our_picture, layout_picture, save_picture

_ALWAYS_TOLD = ("beam", "source_to_axis_mm", "source_to_detector_mm", "pixel_mm", "detector_shape", "views")
_VIEWS_PREPARED = 12


@guarding_inputs()
def inspect(
    path: str | PathLike[str], *, values: Values | None = None, picture: str | PathLike[str] | None = None
) -> dict[str, Any]:
    """Facts, as plain data for JSON, of a scan or a lone settings file. What is not known is None.

    `picture` is a PNG file in which to draw the sources, the panels and the default volume.
    """
    path = Path(path)
    description = describe(path)
    facts: dict[str, Any] = {"format": description.format, "file": str(description.path)} | dict.fromkeys(_ALWAYS_TOLD)
    facts |= description.facts | {"to_calibrate": sorted(description.unknowns), "assumed": description.assumed}
    grid: Grid | None
    try:
        source = open_scan(description, values)
        geometry, grid = source.geometry, description.grid or _default_grid(source)
        found = _of_the_images(source, grid)
        facts |= {key: value for key, value in geometry_facts(geometry).items() if facts[key] is None} | found
    except InputError as error:
        geometry, grid, facts["problem"] = None, description.grid, str(error)
        if picture is not None:
            protect_all_of(path, lambda file: file.name == Path(picture).name and is_our_picture(file))
    if picture is not None:
        geometry = geometry or _without_images(description, facts)
        save_picture(layout_picture(geometry, grid or choose_grid(geometry)), Path(picture))
    if facts["pixel_mm"] is not None and math.isclose(*facts["pixel_mm"], rel_tol=1e-5):
        facts["pixel_mm"] = facts["pixel_mm"][0]
    return json.loads(json.dumps(facts, default=lambda value: value.tolist()))


def _default_grid(source: Source) -> Grid:
    return choose_grid(source.geometry[source.chosen(None)], default=stated_box(source))


def _of_the_images(source: Source, grid: Grid) -> dict[str, Any]:
    detector = source.radiographs
    scan = source.read(min(source.distinct_views(), _VIEWS_PREPARED), binning_for(source.geometry, grid))
    stacks = {"images": detector.images, "flats": detector.flats, "darks": detector.darks, "masks": detector.masks}
    return {name: 0 if stack is None else len(stack) for name, stack in stacks.items()} | {
        "distinct_views": source.distinct_views(),
        "volume": {"shape": grid.shape, "voxel_mm": grid.voxel, "centre_mm": grid.centre},
        "assumed": scan.notes,
    }


def _without_images(description: Description, facts: dict[str, Any]) -> Geometry:
    if facts["views"] is None or facts["detector_shape"] is None:
        raise InputError(f"The picture needs the images' size and number. {facts['problem']}")
    return description.place(np.broadcast_to(0, (facts["views"], *facts["detector_shape"])))
