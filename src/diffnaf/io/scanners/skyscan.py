"""Bruker SkyScan's .log."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from diffnaf.core.layouts import Turntable
from diffnaf.io.description import Description, refuse_unless, turntable_scan
from diffnaf.io.text import Entries


def read_skyscan(path: Path, text: str) -> Description:
    entries = Entries(path, text)
    trajectory = entries.text("Scanning Trajectory", default="round")
    refuse_unless(trajectory.lower() == "round", f"a {trajectory.lower()} trajectory")
    to_axis, to_detector = entries.number("Object to Source (mm)"), entries.number("Camera to Source (mm)")
    shape = entries.count("Number of Rows"), entries.count("Number of Columns")
    direction = 1 if entries.text("Rotation Direction", default="CC").upper() == "CW" else -1
    degrees = direction * entries.number("Rotation Step (deg)") * np.arange(entries.count("Number of Files"))
    # The camera's nominal pitch is 1 % off the one behind the maker's own voxel size.
    at_object = entries.number("Image Pixel Size (um)") / 1000
    table = Turntable(
        to_axis, to_detector, (at_object,) * 2, degrees, central_row=entries.optional("Optical Axis (line)")
    )
    table = replace(table, pixel=(at_object * to_detector / to_axis,) * 2)

    assumed = [
        "The format does not establish the rotation direction, or whether the optical axis's line counts from the top.",
        "Its post-alignment and image rotation have no established sign, and are not used.",
    ]
    if (parts := entries.number("Number of connected scans", default=1)) > 1:
        assumed.append(f"This is one of {parts:g} connected scans. Each has a log of its own, and gives a volume.")
    for key in "Postalignment", "Sub-scan post alignment [0]", "Sub-scan post alignment [1]", "Image Rotation":
        entries.optional(key)  # for inspect to show
    prefix, air = entries.text("Acquisition/Filename Prefix", default=""), entries.optional("Reference Intensity")
    return turntable_scan(
        "SkyScan", entries, table, shape, {"sense", "offset", "roll", "height"}, assumed, prefix, air=air
    )
