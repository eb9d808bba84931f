"""RTK's geometry file, with MetaImage projections beside it. The frame stays RTK's own, whose axis is y."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import BeamShape, Floats, Geometry
from diffnaf.core.layouts import PARALLEL, angle_facts, beam_facts
from diffnaf.io.description import Description, refuse_if_curved, refuse_unless
from diffnaf.io.files import files_in, reading
from diffnaf.io.images import ImageFiles
from diffnaf.io.metaimage import METAIMAGE, MetaImage
from diffnaf.io.numbering import in_order
from diffnaf.io.references import with_references
from diffnaf.io.text import MOST_VIEWS, to_number
from diffnaf.preparation.radiographs import Radiographs, Reference, Stack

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
_JAWS = ["CollimationUInf", "CollimationUSup", "CollimationVInf", "CollimationVSup"]


def read_rtk(path: Path, text: str) -> Description:
    table, jaws = np.split(_parameters(path, text.lower()), [len(_PARAMETERS)], axis=1)
    gantry, out_of_plane, in_plane, source_x, source_y, to_axis, origin_x, origin_y, to_detector, radius = table.T
    refuse_if_curved(radius.any())
    refuse_unless(to_detector.all() == to_detector.any(), "both cone and parallel beams")
    beam: BeamShape = "cone" if to_detector.any() else "parallel"
    turns = Rotation.from_euler("zxy", np.stack([in_plane, out_of_plane, gantry], 1), degrees=True)
    source = turns.apply(np.stack([source_x, source_y, to_axis], 1))
    source = source if beam == "cone" else turns.apply([0, 0, -1.0])
    origin = turns.apply(np.stack([origin_x, origin_y, (to_axis - to_detector) * (beam == "cone")], 1))
    axes = turns.as_matrix().mT[:, :2]

    def find() -> Radiographs:
        found = with_references(_projections(path.parent, len(table)), path.parent)
        return found if np.isinf(jaws).all() else replace(found, masks=_Opening(place(found.images), jaws, found.masks))

    def place(images: Stack) -> Geometry:
        first, steps = MetaImage(_projections(path.parent, len(table)).paths[0]).placement()
        rows, columns = images.shape[1:]
        centre = origin + (first + np.array([columns - 1, rows - 1]) / 2 @ steps) @ axes
        return Geometry(np.concatenate([source[:, None], centre[:, None], steps @ axes], 1), (rows, columns), beam)

    facts = angle_facts(np.unwrap(gantry, period=360)) | {
        **beam_facts(float(np.median(to_axis)), float(np.median(to_detector)) or PARALLEL),
        "first_view": {
            "source" if beam == "cone" else "direction": source[0],
            "detector_origin": origin[0],
            "image_axes": axes[0],
        },
        "entries": {name: [row.min(), row.max()] for name, row in zip(_PARAMETERS, table.T, strict=True) if row.any()},
    }
    return Description("RTK", path, find, place, facts, assumed=("Pitch and origin come from the images' header.",))


@dataclass(frozen=True)
class _Opening:
    """Masks of the pixels between the collimator's jaws, times any `others`.

    As in RTK's MaskCollimationImageFilter, the jaws are distances from the central ray, in the plane of the isocentre.
    """

    geometry: Geometry
    jaws: Floats
    others: Stack | None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.geometry.shape

    @property
    def paths(self) -> Sequence[Path]:
        return getattr(self.others, "paths", ())

    def __len__(self) -> int:
        return len(self.geometry)

    def __getitem__(self, views: Iterable[int]) -> Iterator[np.ndarray]:
        others = None if self.others is None else Reference("mask", self.others, self.geometry)
        for view in views:
            one, (left, right, below, above) = self.geometry[view : view + 1], self.jaws[view]
            rays, outward = one.rays(*np.indices(one.detector_shape, sparse=True))[0], one.source[0] * (1, 0, 1)
            reach = -(outward @ outward) / (rays @ outward)
            u, v = reach * (rays @ np.cross((0, 1, 0), outward)) / np.linalg.norm(outward), reach * rays[..., 1]
            v += one.source[0, 1] * (one.beam == "parallel")
            yield ((-left < u) & (u < right) & (-below < v) & (v < above)) * (1 if others is None else others.of(view))


def _parameters(path: Path, text: str) -> Floats:
    """[views, parameter]. One that a view does not state keeps its last value, as in RTK's own reader."""
    with reading(path, "Give a geometry file that RTK wrote."):
        root = ElementTree.fromstring(text[text.find(ROOT) :])  # without the prolog, it can declare no entities
    current, rows = dict.fromkeys(map(str.lower, _PARAMETERS), 0.0) | dict.fromkeys(map(str.lower, _JAWS), np.inf), []
    for element in root:
        for entry in element.iter():
            tag, number = "gantryangle" if entry.tag == "angle" else entry.tag, (entry.text or "").strip()
            if tag in current:  # an open jaw stands at the largest float
                current[tag] = np.inf if "collimation" in tag and number.endswith("e+308") else to_number(number)
        if element.tag == "projection":
            rows.append(list(current.values()))
    if not 1 <= len(rows) <= MOST_VIEWS:
        raise InputError(f"It has {len(rows)} projections. Give from 1 to {MOST_VIEWS}.")
    return np.array(rows)


def _projections(folder: Path, views: int) -> ImageFiles:
    paths = in_order(files_in(folder, METAIMAGE))
    if len(paths) != views:
        paths = [path for path in paths if MetaImage(path).shape[:-2] == (views,)]
        paths = [path for path in paths if "proj" in path.name.lower()] or paths
    if len(paths) not in (1, views):
        raise InputError(
            f"It describes {views} views. Put them beside it as one MetaImage stack, such as projections.mha, or one "
            ".mha file each. RTK's rtkprojections converts other formats."
        )
    return ImageFiles(paths)
