"""3 x 4 projection matrices. Each takes (x, y, z, 1) in mm to a multiple of (column, row, 1).

Pixel [0, 0] has its centre at 0, 0. A parallel beam's last row is (0, 0, 0, 1).
"""

import numpy as np
from numpy.typing import ArrayLike

from diffnaf.core.arrays import as_array
from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry

_SINGULAR = 1e-12


def from_matrices(matrices: ArrayLike, detector_shape: tuple[int, int], pixel: float | None = None) -> Geometry:
    """From [view, 3, 4] matrices, each with any scale and sign.

    They do not tell how far away a cone beam's detector is. `pixel`, the mm between its columns, does. Without that,
    a virtual detector stands where the central rays meet, which gives the same volume.
    """
    given = as_array(matrices, float)
    if given.shape[1:] != (3, 4) or not len(given) or not np.isfinite(given).all():
        raise InputError(f"Give a 3 x 4 matrix of finite numbers for each view, not an array of shape {given.shape}.")
    if pixel is not None and not 0 < pixel < np.inf:
        raise InputError(f"`pixel` must be a length above 0 mm, not {pixel}.")
    middle = np.array([*(np.array(detector_shape[::-1]) - 1) / 2, 1])
    sizes = np.linalg.norm(given[..., :3], axis=2)
    if (sizes[:, 2] <= _SINGULAR * sizes[:, 0]).all() and given[:, 2, 3].all():
        return _parallel(given[:, :2] / given[:, 2:, 3:], middle[:2], detector_shape)
    if (is_singular := np.abs(np.linalg.det(given[..., :3])) <= _SINGULAR * sizes.prod(1)).any():
        raise InputError(f"The matrix of view {is_singular.argmax()} has no source. Give all cones, or all parallel.")
    inverse = np.linalg.inv(given[..., :3])
    source, ray = -(inverse @ given[..., 3:])[..., 0], inverse @ middle
    across = np.eye(3) - ray[..., None] * ray[:, None] / np.square(ray).sum(1)[:, None, None]
    meeting = np.linalg.lstsq(across.sum(0), np.einsum("vij,vj->i", across, source), 1e-6)[0]
    depth = given[:, 2] @ [*meeting, 1]
    scale = depth if pixel is None else np.sign(depth) * pixel / np.linalg.norm(inverse[..., 0], axis=1)
    steps = scale[:, None, None] * np.concatenate([ray[:, None], inverse.mT[:, :2]], 1)
    return Geometry(np.stack([source, source + steps[:, 0], steps[:, 1], steps[:, 2]], 1), detector_shape)


def to_matrices(geometry: Geometry) -> Floats:
    """[view, 3, 4]. For a cone beam, the multiple is 0 at the source and 1 on the detector."""
    rows, columns = geometry.detector_shape
    first = geometry.centre - (rows - 1) / 2 * geometry.row_step - (columns - 1) / 2 * geometry.column_step
    start = geometry.source if geometry.beam == "cone" else first
    ahead = first - start if geometry.beam == "cone" else geometry.direction
    inverse = np.linalg.inv(np.stack([geometry.column_step, geometry.row_step, ahead], 2))
    matrices = np.concatenate([inverse, -inverse @ start[..., None]], 2)
    if geometry.beam == "parallel":
        matrices[:, 2] = 0, 0, 0, 1
    return matrices


def _parallel(rows: Floats, middle: Floats, detector_shape: tuple[int, int]) -> Geometry:
    """From each matrix's first two rows. The detector stands square to the beam, at the origin."""
    inverse = np.linalg.pinv(rows[..., :3])
    centre = (inverse @ (middle - rows[..., 3])[..., None])[..., 0]
    direction = np.cross(rows[:, 0, :3], rows[:, 1, :3])
    return Geometry(np.stack([direction, centre, inverse[..., 0], inverse[..., 1]], 1), detector_shape, "parallel")
