"""An asymmetric phantom of ellipsoids with line integrals in closed form. It shares no code with the package."""

import numpy as np
from scipy.spatial.transform import Rotation

from diffnaf import Geometry, Grid, Scan

# Attenuation in 1/mm (they add up), centre and radii in mm, and a rotation vector.
ELLIPSOIDS = [
    (0.02, (1, -2, 0.5), (21, 17, 15), (0.1, 0.2, 0.5)),
    (0.03, (9, 4, 5), (4, 4, 4), (0, 0, 0)),
    (-0.012, (-8, -5, -4), (7, 4, 5), (0.5, 0, -0.4)),
]
BEAD = np.array(ELLIPSOIDS[1][1])
GRID = Grid((40, 36, 30), (1.25, 1.25, 1.25), (0.5, -1, 0))


def _to_unit_ball(radii, turn):
    return Rotation.from_rotvec(turn).as_matrix() / radii


def line_integrals(geometry, ellipsoids=ELLIPSOIDS, rays_across=2):
    """Averaged over rays_across² rays in each pixel."""
    rows, columns = ((np.arange(n * rays_across) + 0.5) / rays_across - n / 2 for n in geometry.detector_shape)
    source, centre, column_step, row_step = np.moveaxis(geometry.vectors, 1, 0)[:, :, None, None]
    rays = centre + rows[:, None, None] * row_step + columns[:, None] * column_step - source
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    total = 0
    for attenuation, middle, radii, turn in ellipsoids:
        start, direction = (source - middle) @ _to_unit_ball(radii, turn), rays @ _to_unit_ball(radii, turn)
        a, b, c = (direction**2).sum(-1), (start * direction).sum(-1), (start**2).sum(-1) - 1
        root = np.sqrt((b**2 - a * c).clip(min=0))
        total = total + attenuation * ((root - b).clip(min=0) - (-root - b).clip(min=0)) / a
    return total.reshape(len(geometry), -1, rays_across, geometry.detector_shape[1], rays_across).mean((2, 4))


def values(grid, ellipsoids=ELLIPSOIDS):
    """Averaged over 27 points in each voxel."""
    axes = [
        c + ((np.arange(3 * n) + 0.5) / 3 - n / 2) * d
        for n, d, c in zip(grid.shape, grid.voxel, grid.centre, strict=True)
    ]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    total = sum(
        attenuation * ((((points - middle) @ _to_unit_ball(radii, turn)) ** 2).sum(-1) < 1)
        for attenuation, middle, radii, turn in ellipsoids
    )
    return total.reshape(grid.shape[0], 3, grid.shape[1], 3, grid.shape[2], 3).mean((1, 3, 5)).astype(np.float32)


def scan(geometry, ellipsoids=ELLIPSOIDS):
    return Scan(geometry, line_integrals(geometry, ellipsoids))


def circle(degrees, **changes):
    usual = {"source_to_axis": 120, "source_to_detector": 200, "pixel": (1.6, 1.5), "detector_shape": (52, 68)}
    return Geometry.circular(np.radians(degrees), **usual | changes)


def full_turn(views, **changes):
    return circle(np.arange(views) * 360 / views, **changes)


def turned(geometry, degrees):
    """The whole scanner, turned by a rotation vector."""
    return Geometry(
        geometry.vectors @ Rotation.from_rotvec(degrees, degrees=True).as_matrix().T, geometry.detector_shape
    )


def with_panels_turned(geometry, roll=0, yaw=0):
    vectors = geometry.vectors.copy()
    for view in vectors:
        for axis, degrees in (np.cross(view[2], view[3]), roll), (view[3].copy(), yaw):
            view[2:] = Rotation.from_rotvec(degrees * axis / np.linalg.norm(axis), degrees=True).apply(view[2:])
    return Geometry(vectors, geometry.detector_shape)


def stationary():
    """Three fixed panels, each facing two rows of four sources."""
    panels = circle([0, 60, 120], detector_shape=(64, 110))
    views = [
        [source + along * column_step / 1.5 + (0, 0, height), centre, column_step, row_step]
        for source, centre, column_step, row_step in panels.vectors
        for along in (-45, -15, 15, 45)
        for height in (-12, 12)
    ]
    return Geometry(views, panels.detector_shape)


def relative_error(found, expected):
    return np.linalg.norm(np.asarray(found) - np.asarray(expected)) / np.linalg.norm(expected)


def points_of(values, affine):
    return np.stack(np.indices(values.shape), -1) @ affine[:3, :3].T + affine[:3, 3]


def centroid_near(values, affine, guess, reach):
    """Of the brightest spot within reach, above 70 % of its peak."""
    points = points_of(values, affine)
    near = np.linalg.norm(points - guess, axis=-1) < reach
    mass = (values[near] - 0.7 * values[near].max()).clip(min=0)
    return mass @ points[near] / mass.sum()


def assert_shows_phantom(values, affine, tolerance=0.05):
    """The body's attenuation is right, and the bead lies within half a voxel of its place."""
    body = np.linalg.norm(points_of(values, affine) - (5, -9, 0), axis=-1) < 5
    assert abs(values[body].mean() / 0.02 - 1) < tolerance
    assert np.linalg.norm(centroid_near(values, affine, BEAD, 8) - BEAD) < affine[0, 0] / 2


def turntable(degrees, shape=(28, 36), pixel=2.8, offset=0.0, roll=0.0, lift=0.0):
    """The readers' frame, written out: the source starts on -y, and near features move right as the angle grows.

    The centre of rotation lies `offset` mm to the right of the middle, and the panel is raised by `lift` mm.
    """
    cos, sin = np.cos(np.radians(roll)), np.sin(np.radians(roll))
    first = [(0, -120, 0), (-offset, 80, lift), (pixel * cos, 0, -pixel * sin), (-pixel * sin, 0, -pixel * cos)]
    return Geometry([Rotation.from_euler("z", -angle, degrees=True).apply(first) for angle in degrees], shape)


def counts(geometry, ellipsoids=ELLIPSOIDS, air=50000):
    return np.round(air * np.exp(-line_integrals(geometry, ellipsoids))).astype(np.uint16)


def assert_right(volume, tolerance=0.05):
    assert_shows_phantom(volume.values, volume.grid.affine, tolerance)
