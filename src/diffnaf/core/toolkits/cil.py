"""The Core Imaging Library's AcquisitionGeometry. Its angles turn the object anticlockwise about the axis."""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.toolkits.panels import common_pitch

_SAME_VIEW = 1e-3  # pixels


def from_cil(acquisition: Any) -> Geometry:
    """From any `AcquisitionGeometry`, for images [angle, vertical, horizontal]. A 2D one gets one row.

    The frame is that of CIL's volumes: z is the axis, and the beam runs along +y at angle 0.
    """
    if not hasattr(getattr(acquisition, "config", None), "panel"):
        raise InputError("Give CIL's AcquisitionGeometry, with its panel set. An AcquisitionData has it as .geometry.")
    system, panel = acquisition.config.system, acquisition.config.panel
    (columns, rows), (width, height) = panel.num_pixels, panel.pixel_size
    signs = np.array([[-1 if side in panel.origin else 1] for side in ("right", "top")])

    def steps(detector: Any) -> Floats:
        if not hasattr(detector, "direction_y"):
            return np.array([signs[0] * width * _in_3d(detector.direction_x), (0, 0, width)])
        return signs * np.array([width * _in_3d(detector.direction_x), height * _in_3d(detector.direction_y)])

    if isinstance(system.detector, list):
        pairs = zip(system.source, system.detector, strict=True)
        views = [[source.position, detector.position, *steps(detector)] for source, detector in pairs]
        return Geometry(views, (rows, columns)).shifted(-_in_3d(system.volume_centre.position))

    is_parallel, point = hasattr(system, "ray"), _in_3d(system.rotation_axis.position)
    first = _in_3d(system.ray.direction) if is_parallel else _in_3d(system.source.position) - point
    view = np.array([first, _in_3d(system.detector.position) - point, *steps(system.detector)])
    view = _upright(_in_3d(getattr(system.rotation_axis, "direction", (0, 0, 1)))).apply(view)
    beam, angles = view[0] if is_parallel else view[1] - view[0], acquisition.config.angles
    stated = np.asarray(angles.angle_data, float) + angles.initial_angle
    radians = np.radians(stated) if "deg" in str(angles.angle_unit).lower() else stated
    vectors = view @ _about_z(radians - np.arctan2(beam[0], beam[1]))
    return Geometry(vectors, (rows, columns), "parallel" if is_parallel else "cone")


def to_cil(geometry: Geometry, acquisition_geometry: Any) -> Any:
    """An instance of CIL's class `AcquisitionGeometry`, which is the second argument. The frame stays as it is.

    One view that turns about z becomes a Cone3D or Parallel3D, and any other cone beams a Cone3D_Flex.
    """
    (height, width), (rows, columns) = common_pitch(geometry, "CIL").tolist(), geometry.detector_shape
    from_top = bool(geometry.row_step[0, 2] < 0)
    vectors = geometry.stated().reshape(-1, 4, 3) / np.array([[1], [1], [width], [-height if from_top else height]])
    panel = {"pixel_size": (width, height), "origin": "top-left" if from_top else "bottom-left"}

    radians = np.unwrap(np.arctan2(*geometry.direction.T[:2]))
    at_zero = vectors @ _about_z(-radians)
    reach = np.array([[geometry.diagonal if geometry.beam == "parallel" else 1], [1], *[[geometry.diagonal]] * 2])
    if np.abs((at_zero - at_zero[0]) * reach).max() < _SAME_VIEW * min(width, height):
        create = (
            acquisition_geometry.create_Cone3D if geometry.beam == "cone" else acquisition_geometry.create_Parallel3D
        )
        made = create(*at_zero[0], units="mm").set_angles(np.degrees(radians), angle_unit="degree")
    elif geometry.beam == "cone":
        made = acquisition_geometry.create_Cone3D_Flex(*vectors.swapaxes(0, 1), units="mm")
    else:
        raise InputError("CIL's parallel beam is one view that turns about z. Use ASTRA's vectors for this geometry.")
    return made.set_panel((columns, rows), **panel)


def _in_3d(vector: Any) -> Floats:
    return np.pad(np.ravel(vector).astype(float), (0, 3 - np.size(vector)))


def _upright(axis: Floats) -> Rotation:
    """The least turn that takes the axis to +z; from -z, that about x."""
    if np.allclose(axis, (0, 0, -1)):
        return Rotation.from_rotvec((np.pi, 0, 0))
    return Rotation.align_vectors([(0, 0, 1)], [axis])[0]


def _about_z(radians: Floats) -> Floats:
    """Vectors times these are turned clockwise."""
    return Rotation.from_rotvec(np.outer(radians, (0, 0, 1))).as_matrix()
