"""The geometry of TIGRE's Python package. Its lists run z, y, x, and on the detector rows, columns.

At angle 0 the source is on +x, columns grow along +y, and rows along +z.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.toolkits.panels import common_pitch


def from_tigre(geo: Any, angles: ArrayLike) -> Geometry:
    """From a `tigre.geometry`, or a dictionary of its fields, and one angle or three ZYZ angles for each view.

    The origin is the centre of TIGRE's volume, whose grid is `Grid(geo.nVoxel[::-1], geo.dVoxel[::-1])`.
    """
    fields = geo if isinstance(geo, Mapping) else vars(geo)
    euler = np.array(angles, float, ndmin=1)
    if euler.shape[1:] not in ((), (3,)):
        raise InputError(f"TIGRE's angles are one or three for each view, not an array of shape {euler.shape}.")
    euler = np.outer(euler, [1, 0, 0]) if euler.ndim == 1 else euler

    def each_view(name: str, count: int, default: float | None = None) -> Floats:
        if (value := fields.get(name, default)) is None:
            raise InputError(f"TIGRE's geometry has no {name}. Set it.")
        numbers = np.asarray(value, float)
        if name == "offDetector" and numbers.shape == (3,):  # a common slip, which TIGRE passes over
            numbers = numbers[:2]
        if numbers.size not in (1, count, count * len(euler)):
            raise InputError(f"TIGRE's {name} has the shape {numbers.shape}, but there are {len(euler)} angles.")
        return np.broadcast_to(numbers.reshape(-1, min(count, numbers.size)), (len(euler), count)).copy()

    beam: Any = fields.get("mode") or "cone"
    to_axis, to_detector = (each_view(name, 1, 0 if beam == "parallel" else None) for name in ("DSO", "DSD"))
    pitch, (x, y, z) = each_view("dDetector", 2), np.eye(3)
    tilt = Rotation.from_euler("xyz", each_view("rotDetector", 3, 0))
    centre = (to_axis - to_detector) * x + each_view("offDetector", 2, 0) @ [z, y]
    first = -np.tile(x, (len(euler), 1)) if beam == "parallel" else to_axis * x
    upright = np.stack([first, centre, tilt.apply(pitch[:, 1:] * y), tilt.apply(pitch[:, :1] * z)], 1)
    rows, columns = each_view("nDetector", 2)[0].astype(int)
    turned = Geometry(upright @ Rotation.from_euler("ZYZ", euler).as_matrix().mT, (rows, columns), beam)
    return turned.shifted(each_view("COR", 1, 0) * _sideways(euler) - each_view("offOrigin", 3, 0)[:, ::-1])


def to_tigre(geometry: Geometry, grid: Grid) -> tuple[dict[str, Any], Floats]:
    """The fields of a `tigre.geometry` for this grid, and [view, 3] angles. The images need no flip."""
    pitch, is_parallel = common_pitch(geometry, "TIGRE"), geometry.beam == "parallel"
    outward = -geometry.direction if is_parallel else geometry.source
    azimuth, elevation = np.arctan2(*outward.T[1::-1]), np.arctan2(outward[:, 2], np.hypot(*outward.T[:2]))
    euler = np.stack([np.unwrap(azimuth), 0 - elevation, 0 * azimuth], 1)
    upright = geometry.stated().reshape(-1, 4, 3) @ Rotation.from_euler("ZYZ", euler).as_matrix()
    across, up = upright[:, 2] / pitch[1], upright[:, 3] / pitch[0]
    with warnings.catch_warnings(action="ignore"):  # of a panel on edge, where any of the equal answers will do
        tilt = Rotation.from_matrix(np.stack([np.cross(across, up), across, up], 2)).as_euler("xyz")
    volume_centre = np.tile(grid.centre, (len(geometry), 1))
    if is_parallel:
        # TIGRE's rays start at DSO and end at DSD. Its offDetector would tilt them, so the volume moves instead.
        volume_centre -= geometry.centre
        reach = np.linalg.norm(volume_centre, axis=1).max() + np.linalg.norm(grid.extent) + geometry.diagonal
        to_axis, to_detector, offset = np.full(len(geometry), reach), np.full(len(geometry), 2 * reach), 0 * up[:, :2]
    else:
        to_axis, to_detector, offset = upright[:, 0, 0], upright[:, 0, 0] - upright[:, 1, 0], upright[:, 1, :0:-1]
    fields = {"mode": geometry.beam, "DSO": to_axis, "DSD": to_detector, "offDetector": offset, "rotDetector": tilt}
    shape, voxels = np.array(geometry.detector_shape), np.array(grid.shape[::-1])
    fields |= {"nDetector": shape, "dDetector": pitch, "sDetector": shape * pitch, "COR": np.zeros(len(geometry))}
    fields |= {"nVoxel": voxels, "dVoxel": np.array(grid.voxel[::-1]), "sVoxel": grid.extent[::-1]}
    return fields | {"offOrigin": volume_centre[:, ::-1]}, euler


def _sideways(euler: Floats) -> Floats:
    return np.stack([-np.sin(euler[:, 0]), np.cos(euler[:, 0]), 0 * euler[:, 0]], 1)
