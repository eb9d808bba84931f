"""North Star Imaging's .nsipro. The format is not published, so this follows mbirjax's reader."""

import re
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.layouts import TurntableGeometry, angle_facts, geometry_facts
from diffnaf.io.description import Description, ScannerImages, refuse_unless, with_wobble
from diffnaf.io.files import child
from diffnaf.io.images import ImageFiles
from diffnaf.io.references import subfolders, with_references
from diffnaf.io.text import Entries, to_number
from diffnaf.preparation.radiographs import Radiographs, Stack

_SECTIONS = ("result", "object radiograph", "radiograph", "detector", "correction", "processed")
_TAG = re.compile(r"<(/?)([^<>]+)>([^<]*)")


def read_north_star(path: Path, text: str) -> Description:
    entries = Entries(path, _as_sections(text))
    views, step = entries.count("Object Radiograph/number"), entries.number("Object Radiograph/angleStep")
    shape = entries.count("Detector/height pixels"), entries.count("Detector/width pixels")
    degrees: Floats = np.arange(views, dtype=float) * (-step if _is_set(entries, "Processed/clockwise") else step)
    first = _first_view(entries, shape)
    turns = Rotation.from_rotvec(np.outer(degrees, [0, 0, 1]), degrees=True).as_matrix()
    geometry = TurntableGeometry(first @ turns, shape)
    border = int(_numbers(entries, "Radiograph/crop", 4).max()) if "Radiograph/crop" in entries else 0

    def find() -> Radiographs:
        folders = [folder for folder in subfolders(path.parent) if folder.name.lower().startswith("radiographs")]
        if len(folders) != 1:
            raise InputError(f"It has {len(folders)} Radiographs folders beside it. Keep the one of this scan there.")
        files = ScannerImages(folders[0], "", (views, views + 1), shape, from_one=False)
        files.shape_of(images := files.views())
        flats, darks = (_reference(path.parent, name) for name in ("gain0.tif", "offset.tif"))
        inside = np.zeros((1, *shape), bool)
        inside[:, border : shape[0] - border, border : shape[1] - border] = True
        return with_references(images, path.parent, flats=flats, darks=darks, masks=inside if border > 0 else None)

    def place(images: Stack) -> Geometry:
        return geometry

    assumed = (
        "Lengths are taken as mm, gain0.tif as the flat and offset.tif as the dark.",
        "The geometry report and the list of defects are not read: the axis and bad pixels are found from the views.",
    )
    facts = geometry_facts(geometry) | angle_facts(degrees) | {"entries": entries.used}
    return Description("North Star", path, find, place, facts, with_wobble(["sense", "offset", "roll"]), assumed)


def _as_sections(text: str) -> str:
    """It looks like XML, but only sections are closed. A value counts for each known section that it lies within."""
    lines, within = [], set[str]()
    for closes, name, value in _TAG.findall(text):
        if name.lower() in _SECTIONS and not value.strip():
            (within.discard if closes else within.add)(name.lower())
        elif not closes:
            lines += [f"[{section}]\n{name} = {' '.join(value.split())}" for section in within]
    return "\n".join(lines)


def _numbers(entries: Entries, key: str, count: int) -> Floats:
    if len(fields := entries.text(key).split()) != count:
        raise InputError(f"{key} has {len(fields)} numbers, not {count}. Restore the file.")
    return np.array([to_number(field) for field in fields])


def _direction(entries: Entries, key: str) -> Floats:
    if not (vector := _numbers(entries, key, 3)).any():
        raise InputError(f"{key} is zero. Calibrate the scan in the maker's program, or describe it in a scan.toml.")
    return vector / np.linalg.norm(vector)


def _is_set(entries: Entries, key: str) -> bool:
    return entries.text(key).lower() == "true"


def _first_view(entries: Entries, shape: tuple[int, int]) -> Floats:
    """[4, 3], of the image as it is stored, in the turntables' frame. The file's own is of the image set upright."""
    quarters, rest = divmod(entries.number("Correction/rotate"), 90)
    refuse_unless(not rest, "images that are turned by no right angle")
    normal, across, axis = (_direction(entries, f"Result/{name}") for name in ("normal", "horizontal", "axis"))
    column_pitch, row_pitch = _numbers(entries, "Object Radiograph/pitch", 2)
    steps = np.array([row_pitch * np.cross(normal, across), column_pitch * across])
    upright = np.array(shape[::-1] if quarters % 2 else shape)
    centre = _numbers(entries, "Result/reference", 3) + (upright - 1) / 2 @ steps

    # The stored image is flipped, and then turned clockwise. This undoes both on a block of 2 x 2 pixels.
    block = np.rot90(np.moveaxis(np.indices((2, 2)), 0, -1) @ steps, int(quarters))
    block = np.flip(block, tuple(n for n, name in enumerate("VH") if _is_set(entries, f"Correction/flip{name}")))
    view = [_numbers(entries, "Result/source", 3), centre, block[0, 1] - block[0, 0], block[1, 0] - block[0, 0]]

    up = -axis if axis @ steps[0] > 0 else axis
    right = np.cross(normal, up)
    refuse_unless(float(np.linalg.norm(right)) > 0.5, "an axis along the beam")
    right /= np.linalg.norm(right)
    return np.array(view) @ np.array([right, np.cross(up, right), up]).T


def _reference(folder: Path, name: str) -> ImageFiles | None:
    found = [path for place in (folder, *subfolders(folder)) if (path := child(place, name))]
    if len(found) > 1:
        raise InputError(f"Both {found[0].parent.name} and {found[1].parent.name} hold a {name}. Keep this scan's.")
    return ImageFiles(found) if found else None
