"""Waygate's (GE phoenix) .pca, with the measured angles of a .pcp beside it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats
from diffnaf.core.layouts import Turntable
from diffnaf.core.scan import Unknown
from diffnaf.io.description import Description, ScannerImages, refuse_unless, turntable_scan
from diffnaf.io.files import child
from diffnaf.io.tables import read_numbered_angles
from diffnaf.io.text import Entries


def read_waygate(path: Path, text: str) -> Description:
    entries = Entries(path, text)
    refuse_unless(not entries.number("Trajectory/Active", default=0), "a helical or other free trajectory")
    refuse_unless(not entries.number("Geometry/Tilt", default=0), "a tilted axis")
    to_axis, to_detector = entries.number("Geometry/FOD"), entries.number("Geometry/FDD")
    rows, columns = entries.count("Image/DimY"), entries.count("Image/DimX")
    views, sector = entries.count("CT/NumberImages"), entries.number("CT/RotationSector")
    degrees = sector * np.arange(views) / views
    assumed = ["The format does not establish the rotation direction, or the sign of CalibValue."]
    if listed := child(path.parent, f"{path.stem.lower()}.pcp"):
        measured = read_numbered_angles(listed)
        if len(measured) not in (views, views + 1):
            raise InputError(f"It has {views} images, but {listed.name} lists {len(measured)}. Restore or remove that.")
        degrees = measured[:views]
        assumed.append(f"The angles are those measured in {listed.name}.")
    voxel = entries.number("Geometry/VoxelSizeY", "Geometry/VoxelSizeX"), entries.number("Geometry/VoxelSizeX")
    table = Turntable(to_axis, to_detector, voxel, -degrees, central_row=entries.optional("Geometry/cy"))
    table = replace(
        table,
        pixel=(voxel[0] * to_detector / to_axis, voxel[1] * to_detector / to_axis),
        axis_column=entries.number("Geometry/cx", default=(columns - 1) / 2)
        + entries.number("Geometry/CalibValue", default=0),
    )
    # The scanner has already applied its bright and dark images.
    levels = {"air": entries.optional("Image/FreeRay"), "saturation": entries.optional("Detector/SatValue")}
    files = ScannerImages(path.parent, path.stem, (views, views + 1), (rows, columns), levels | {"is_raw": False})

    def spread(images: int) -> Floats:
        return -np.linspace(0, sector, min(images, views), endpoint=False)

    unknowns: set[Unknown] = {"sense", "offset", "roll"}
    described = turntable_scan("Waygate", entries, table, files, unknowns, assumed, None if listed else spread)
    return replace(described, fills_a_turn=abs(sector) == 360 and not listed)
