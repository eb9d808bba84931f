"""TESCAN's (XRE) four kinds of settings file."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats
from diffnaf.core.layouts import Turntable
from diffnaf.io.description import Description, ScannerImages, refuse_unless, turntable_scan
from diffnaf.io.text import Entries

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
    counts = (len(table.degrees), len(table.degrees) + 1) if counted else ()
    files = ScannerImages(path.parent, prefix, counts, _shape(entries), from_one=False)
    described = turntable_scan("TESCAN", entries, table, files, {"sense", "offset", "roll"}, assumed, degrees)
    facts = described.facts if counted else described.facts | {"views": None, "last_angle_deg": last}
    return replace(described, facts=facts, fills_a_turn=abs(last - first) == 360)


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
