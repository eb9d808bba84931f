"""TESCAN's (XRE) four kinds of settings file."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.layouts import Turntable
from diffnaf.io.description import Description, refuse_unless, turntable_scan, with_references
from diffnaf.io.series import numbered_images
from diffnaf.io.text import Entries
from diffnaf.preparation.radiographs import Radiographs, Stack

_VIEWS = "total projections", "# projections"


def read_tescan(path: Path, text: str) -> Description:
    entries = Entries(path, text)
    mode = entries.text("Vertical mode", default="cone beam")
    refuse_unless(mode.lower() == "cone beam", f"the vertical mode '{mode}'")
    for key in "Tilt", "slant":
        refuse_unless(abs(entries.number(key, default=0)) < 1, f"a {key.lower()} of 1 degree or more")
    first, last = entries.number("Start angle", default=0), entries.number("Last angle")
    direction = -1 if entries.number("Direction", "direction_of_rotation", default=0) else 1

    def degrees(views: int) -> Floats:
        return direction * np.linspace(first, last, views)

    counted = any(key in entries for key in _VIEWS)
    # Positions count from the image's edge, not from its first pixel's centre.
    table = Turntable(
        entries.number("SOD", "source_object_distance"),
        entries.number("SDD", "source_detector_distance"),
        (entries.number("Binned pixelsize (mm)", "Binned pixel size", "Pixel size"),) * 2,
        degrees(entries.count(*_VIEWS) if counted else 1),
        axis_column=entries.number("COR", "rotation_axis_position") - 0.5,
        central_row=entries.number("VC", "vertical_centre") - 0.5,
    )
    entries.optional("HC", "horizontal_centre")  # for inspect to show
    prefix = entries.text("File base name", default="scan_")
    assumed = [
        "The format does not establish the rotation direction.",
        "The views run from the first angle to the last.",
    ]
    described = turntable_scan(
        "TESCAN", entries, table, _shape(entries), {"sense", "offset", "roll"}, assumed, prefix, flat="io", dark="di"
    )
    if counted:
        return described

    def find() -> Radiographs:
        return with_references(numbered_images(path.parent, None, prefix), path.parent, "io", "di")

    def place(images: Stack) -> Geometry:
        return replace(table, degrees=degrees(len(images))).geometry((images.shape[1], images.shape[2]))

    return replace(described, find=find, place=place, facts=described.facts | {"views": None, "last_angle_deg": last})


def _shape(entries: Entries) -> tuple[int, int] | None:
    if "Rows" in entries:
        return entries.count("Rows"), entries.count("Columns")
    if "ROI (LTRB)" not in entries:
        return None
    edges, binning = re.findall(r"\d{1,9}", entries.text("ROI (LTRB)")), entries.count("Binning value")
    if len(edges) != 4:
        raise InputError("ROI (LTRB) is not four whole numbers. Restore the file.")
    left, top, right, bottom = map(int, edges)
    return (bottom - top + 1) // binning, (right - left + 1) // binning
