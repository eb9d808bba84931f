"""Bruker SkyScan's .log, alone or as one of several connected scans along the axis."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import cast

import numpy as np

from diffnaf.core.arrays import block_means
from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.layouts import Turntable
from diffnaf.core.scan import evenly_spread
from diffnaf.io.description import Description, ScannerImages, refuse_unless, turntable_scan
from diffnaf.io.files import child, naming
from diffnaf.io.images import ImageFiles
from diffnaf.io.text import Entries, to_number
from diffnaf.preparation.radiographs import Radiographs, Stack

_PREFIX = "Acquisition/Filename Prefix"
_ONE_PART = "This is one of several connected scans. Give their folder to take them together."
_VIEWS_COMPARED = 4
_CLEARLY_BETTER = 2


def read_skyscan(path: Path, text: str) -> Description:
    entries = Entries(path, text)
    trajectory = entries.text("Scanning Trajectory", default="round")
    refuse_unless(trajectory.lower() == "round", f"a {trajectory.lower()} trajectory")
    to_axis, to_detector = entries.number("Object to Source (mm)"), entries.number("Camera to Source (mm)")
    shape = entries.count("Number of Rows"), entries.count("Number of Columns")
    is_clockwise = entries.text("Rotation Direction", default="CC").upper() == "CW"
    step, prefix = (
        entries.number("Rotation Step (deg)") * (1 if is_clockwise else -1),
        entries.text(_PREFIX, default=""),
    )
    count = entries.count("Number of Files")
    # The 1172 counts a file of its own among the views.
    has_arc = (
        "1172" in entries.text("Scanner", default="") or child(path.parent, f"{prefix.lower()}_arc.tif") is not None
    )
    views = max(count - has_arc, 1)

    def degrees(images: int) -> Floats:
        return step * np.arange(min(images, count), dtype=float)

    # The camera's nominal pitch is 1 % off the one behind the maker's own voxel size.
    at_object = entries.number("Image Pixel Size (um)") / 1000
    table = Turntable(
        to_axis, to_detector, (at_object,) * 2, degrees(views), central_row=entries.optional("Optical Axis (line)")
    )
    table = replace(table, pixel=(at_object * to_detector / to_axis,) * 2)

    assumed = [
        "The format does not establish the rotation direction, or whether the optical axis's line counts from the top.",
        "Its post-alignment and image rotation have no established sign, and are not used.",
    ]
    height = None
    if entries.number("Number of connected scans", default=1) > 1:
        assumed.append(_ONE_PART)
        stage = entries.text("Scanning position", "Vertical Object Position (mm)", default="")
        height = to_number(stage.lower().removesuffix("mm").strip()) if stage else None
    for key in "Postalignment", "Sub-scan post alignment [0]", "Sub-scan post alignment [1]", "Image Rotation":
        entries.optional(key)  # for inspect to show
    detector = {"air": entries.optional("Reference Intensity"), "is_raw": False}
    files = ScannerImages(path.parent, prefix, tuple(range(views, count + 2)), shape, detector, from_one=False)
    described = turntable_scan(
        "SkyScan", entries, table, files, {"sense", "offset", "roll", "height"}, assumed, degrees
    )
    # CC moves the near side left, as other readers find. In our frame, that is the source going anticlockwise.
    facts = {"rotation": "clockwise" if is_clockwise else "anticlockwise", "rotation_of": "the source"}
    return replace(described, facts=described.facts | facts | {"stage_height_mm": height})


def join_connected(logs: list[Description]) -> list[Description]:
    """The parts of a connected scan as one. Their names end in ~00, ~01 and so on, and the first has a second log."""
    parts = {log.facts["entries"].get(_PREFIX, ""): log for log in logs if log.facts["stage_height_mm"] is not None}
    others = [log for log in logs if log.facts["entries"].get(_PREFIX, "") not in parts]
    if len(parts) < 2 or others or len({re.sub(r"~\d+_?$", "", prefix) for prefix in parts}) > 1:
        return logs
    return [_joined([parts[prefix] for prefix in sorted(parts)])]


def _joined(parts: list[Description]) -> Description:
    heights = np.array([part.facts["stage_height_mm"] for part in parts])
    heights -= (heights.max() + heights.min()) / 2

    @cache
    def found() -> list[Radiographs]:
        return [part.find() for part in parts]

    def whole(part: Description, views: ImageFiles) -> Geometry:
        with naming(part.path):
            return part.place(np.broadcast_to(0, (views.places[-1] + 1, *views.shape[1:])))

    @cache
    def pieces() -> list[tuple[ImageFiles, Geometry]]:
        """Each part's views, and the geometry of each."""
        stacks = [cast(ImageFiles, each.images) for each in found()]
        geometries = list(map(whole, parts, stacks))
        kept = [np.flatnonzero(views.places < len(full)) for views, full in zip(stacks, geometries, strict=True)]
        return [
            (views.only(some), full[views.places[some]])
            for views, full, some in zip(stacks, geometries, kept, strict=True)
        ]

    def find() -> Radiographs:
        files = [path for views, _ in pieces() for path in views.paths[: len(views)]]
        return replace(found()[0], images=ImageFiles(files))

    def place(images: Stack) -> Geometry:
        sign = _stage_direction(pieces()[0], pieces()[1], heights[1] - heights[0])
        moved = [each.shifted((0, 0, sign * height)) for (_, each), height in zip(pieces(), heights, strict=True)]
        return Geometry(np.concatenate([each.vectors for each in moved]), moved[0].detector_shape)

    assumed = [note for note in parts[0].assumed if note != _ONE_PART]
    assumed.append(f"Its {len(parts)} connected scans are taken together, {np.ptp(heights):.4g} mm from first to last.")
    facts = parts[0].facts | {"views": sum(part.facts["views"] for part in parts), "connected_scans": len(parts)}
    return replace(parts[0], find=find, place=place, facts=facts | {"stage_height_mm": None}, assumed=tuple(assumed))


def _stage_direction(first: tuple[ImageFiles, Geometry], second: tuple[ImageFiles, Geometry], rise: float) -> int:
    """1 if the source climbs the object as the stage's position grows, or else -1. The parts' overlap tells."""
    (views, geometry), (next_views, next_geometry) = first, second
    shift = round(abs(rise) / geometry.pitch_at((0, 0, 0))[0])
    if shift == 0:
        return 1
    chosen = evenly_spread(len(views), min(len(views), _VIEWS_COMPARED))
    matching = np.linalg.norm(geometry.source[chosen, None] - next_geometry.source, axis=-1).argmin(1)
    one, other = _shadows(views, chosen), _shadows(next_views, matching)
    # Air matches air too, so the misfit counts against the shadows that are there.
    up, down = (
        (np.square(low[:, :-shift] - high[:, shift:]).sum() + 1e-9)
        / (np.square(low[:, :-shift]).sum() + np.square(high[:, shift:]).sum() + 1e-9)
        for low, high in ((one, other), (other, one))
    )
    if max(up, down) < _CLEARLY_BETTER * min(up, down):
        raise InputError(
            "The overlap of its connected scans does not show which of them is the upper. Give one part's .log at a "
            "time."
        )
    return 1 if (up < down) == (rise > 0) else -1


def _shadows(views: ImageFiles, numbers: np.ndarray) -> np.ndarray:
    """[view, row, band of columns]: rough line integrals."""
    bands = np.stack([block_means(image, (1, max(image.shape[1] // 32, 1))) for image in views[numbers]]).clip(min=1)
    return np.log(np.percentile(bands, 99) / bands)
