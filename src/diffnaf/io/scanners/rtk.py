"""RTK's geometry file, with MetaImage projections beside it. The frame stays RTK's own, whose axis is y."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.layouts import angle_facts
from diffnaf.io.description import Description, refuse_unless_flat_cone, with_references
from diffnaf.io.files import files_in, reading
from diffnaf.io.images import ImageFiles
from diffnaf.io.metaimage import METAIMAGE, MetaImage
from diffnaf.io.text import MOST_VIEWS, to_number
from diffnaf.preparation.radiographs import Radiographs, Stack

ROOT = "<rtkthreedcirculargeometry"
_PARAMETERS = [
    "GantryAngle",
    "OutOfPlaneAngle",
    "InPlaneAngle",
    "SourceOffsetX",
    "SourceOffsetY",
    "SourceToIsocenterDistance",
    "ProjectionOffsetX",
    "ProjectionOffsetY",
    "SourceToDetectorDistance",
    "RadiusCylindricalDetector",
]


def read_rtk(path: Path, text: str) -> Description:
    table = _parameters(path, text.lower())
    gantry, out_of_plane, in_plane, source_x, source_y, to_axis, origin_x, origin_y, to_detector, radius = table.T
    refuse_unless_flat_cone(parallel=not to_detector.all(), curved=radius.any())
    turns = Rotation.from_euler("zxy", np.stack([in_plane, out_of_plane, gantry], 1), degrees=True)
    source = turns.apply(np.stack([source_x, source_y, to_axis], 1))
    origin = turns.apply(np.stack([origin_x, origin_y, to_axis - to_detector], 1))
    axes = turns.as_matrix().mT[:, :2]

    def find() -> Radiographs:
        return with_references(_projections(path.parent, len(table)), path.parent)

    def place(images: Stack) -> Geometry:
        first, steps = MetaImage(_projections(path.parent, len(table)).paths[0]).placement()
        rows, columns = images.shape[1:]
        centre = origin + (first + np.array([columns - 1, rows - 1]) / 2 @ steps) @ axes
        return Geometry(np.concatenate([source[:, None], centre[:, None], steps @ axes], 1), (rows, columns))

    facts = angle_facts(np.unwrap(gantry, period=360)) | {
        "source_to_axis_mm": float(np.median(to_axis)),
        "source_to_detector_mm": float(np.median(to_detector)),
        "first_view": {"source": source[0], "detector_origin": origin[0], "image_axes": axes[0]},
        "entries": {name: [row.min(), row.max()] for name, row in zip(_PARAMETERS, table.T, strict=True) if row.any()},
    }
    return Description("RTK", path, find, place, facts, assumed=("Pitch and origin come from the images' header.",))


def _parameters(path: Path, text: str) -> Floats:
    """[views, parameter]. One that a view does not state keeps its last value, as in RTK's own reader."""
    with reading(path, "Give a geometry file that RTK wrote."):
        root = ElementTree.fromstring(text[text.find(ROOT) :])  # without the prolog, it can declare no entities
    current, rows = dict.fromkeys(map(str.lower, _PARAMETERS), 0.0), []
    for element in root:
        for entry in element.iter():
            if entry.tag in current:
                current[entry.tag] = to_number((entry.text or "").strip())
        if element.tag == "projection":
            rows.append(list(current.values()))
    if not 1 <= len(rows) <= MOST_VIEWS:
        raise InputError(f"It has {len(rows)} projections. Give from 1 to {MOST_VIEWS}.")
    return np.array(rows)


def _projections(folder: Path, views: int) -> ImageFiles:
    paths = files_in(folder, METAIMAGE)
    if len(paths) != views:
        paths = [path for path in paths if MetaImage(path).shape[:-2] == (views,)]
        paths = [path for path in paths if "proj" in path.name.lower()] or paths
    if len(paths) not in (1, views):
        raise InputError(
            f"It describes {views} views. Put them beside it as one MetaImage stack, such as projections.mha, or one "
            ".mha file each. RTK's rtkprojections converts other formats."
        )
    return ImageFiles(paths)
