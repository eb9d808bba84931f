"""Nikon's .xtekct, with the measured angles of a .ang or _ctdata.txt beside it."""

from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats
from diffnaf.core.layouts import Turntable
from diffnaf.core.scan import Unknown
from diffnaf.io.description import Description, ScannerImages, refuse_unless, turntable_scan
from diffnaf.io.files import files_in
from diffnaf.io.tables import read_numbered_angles
from diffnaf.io.text import Entries, mm_per

ANGLE_LISTS = (".ang", "_ctdata.txt")


def read_nikon(path: Path, text: str) -> Description:
    entries = Entries(path, text)
    refuse_unless("XTekHelix/" not in entries, "a helical scan")
    mm = mm_per(entries.text("Units", default="mm"))
    to_axis, to_detector = mm * entries.number("SrcToObject"), mm * entries.number("SrcToDetector")
    rows, columns = entries.count("DetectorPixelsY"), entries.count("DetectorPixelsX")
    pixel = mm * entries.number("DetectorPixelSizeY"), mm * entries.number("DetectorPixelSizeX")
    first, step = entries.number("InitialAngle", default=0), entries.number("AngularStep")
    table = Turntable(to_axis, to_detector, pixel, first + step * np.arange(entries.count("Projections")))

    def length(key: str) -> float:
        return mm * entries.number(key, default=0)

    # Older files place the centre of rotation on the detector's top and bottom edges. Newer keys take their place.
    top, bottom, raised = length("CentreOfRotationTop"), length("CentreOfRotationBottom"), length("DetectorOffsetY")
    table = replace(
        table,
        axis_shift=length("ObjectOffsetX")
        if "ObjectOffsetX" in entries
        else (top + bottom) / 2 * to_axis / to_detector,
        axis_column=(columns - 1) / 2 - length("DetectorOffsetX") / pixel[1],
        central_row=(rows - 1) / 2 + raised / pixel[0],
        roll=entries.number("ObjectRoll", default=float(np.degrees(np.arctan2(bottom - top, rows * pixel[0])))),
    )
    unknowns: set[Unknown] = {"offset", "roll", "height"} if raised else {"offset", "roll"}
    assumed = ["The file's axis offset and roll are only a start: zero often means that they were not measured."]
    if tilt := entries.number("ObjectTilt", default=0):
        refuse_unless(abs(tilt) < 1, f"an axis tilted by {tilt:g} degrees")
        assumed.append(f"The axis's tilt of {tilt:g} degrees along the beam is left out.")
    if listed := _angle_list(path):
        table = replace(table, degrees=first + _turned(listed, len(table.degrees)))
        assumed.append(f"The angles are those measured in {listed.name}.")
    prefix, views = entries.text("InputName", "Name", default=path.stem), len(table.degrees)
    detector = {"air": entries.optional("WhiteLevel"), "is_raw": False}
    files = ScannerImages(_input_folder(entries), prefix, (views, views + 1), (rows, columns), detector)
    described = turntable_scan("Nikon", entries, table, files, unknowns, assumed)
    return replace(described, facts=described.facts | {"angle_step_deg": step})


def _input_folder(entries: Entries) -> Path:
    """Of a path on the scanner's own disk, as much of the end as leads somewhere from the file."""
    parts, home = PureWindowsPath(entries.text("InputFolderName", default="")).parts, entries.path.parent
    return next((place for start in range(len(parts)) if (place := home.joinpath(*parts[start:])).is_dir()), home)


def _angle_list(path: Path) -> Path | None:
    """The list of the same name, or else the only one."""
    for ending in ANGLE_LISTS:
        lists = files_in(path.parent, (ending,))
        lists = [other for other in lists if other.name.lower() == path.stem.lower() + ending] or lists
        if len(lists) == 1:
            return lists[0]
    return None


def _turned(path: Path, views: int) -> Floats:
    """Degrees since the first view."""
    angles = read_numbered_angles(path)
    if len(angles) not in (views, views + 1):
        raise InputError(
            f"It has {views} projections, but {path.name} lists {len(angles)}. Restore or remove that file."
        )
    return (angles[:views] - angles[0]) * (-1 if path.suffix.lower() == ".ang" else 1)
