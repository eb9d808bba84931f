"""Random scans over the range that users bring, most of them near its middle."""

import numpy as np
from torch import Tensor

from diffnaf.geometry import Geometry
from diffnaf.grid import Grid
from diffnaf.projector import Projector
from diffnaf.scan import Scan
from diffnaf.simulation import add_noise, arrays_around, orbit_around, with_sources_moved

_ARCS = {180: 0.5, 220: 0.12, 360: 0.3, 140: 0.05, 100: 0.03}


def random_scan(fine: Tensor, grid: Grid, random: np.random.Generator) -> Scan:
    """A scan of an object that fills the grid's box in finer voxels."""
    geometry = actual = _random_geometry(grid, random)
    if random.random() < 0.1:
        error = random.uniform(0, 0.3) * random.normal(0, min(grid.voxel), (len(geometry), 2, 3))
        actual = Geometry(geometry.vectors + np.pad(error, ((0, 0), (0, 2), (0, 0))), geometry.detector_shape)
    clean = Projector(actual, grid.with_shape(fine.shape))(fine).cpu().numpy()
    opacity = random.uniform(1, 2.5) / max(float(clean.max()), 1e-9)
    photons = 10 ** (random.uniform(4.5, 5.6) if random.random() < 0.7 else random.uniform(3, 6))
    measured = add_noise(clean * opacity, photons, random)
    if random.random() < 0.1:  # gains, of each view and of each pixel
        measured += random.uniform(0, 0.01) * random.normal(size=(len(geometry), 1, 1))
        measured += random.uniform(0, 0.005) * random.normal(size=geometry.detector_shape)
    return Scan(geometry, measured / opacity)


def _random_geometry(grid: Grid, random: np.random.Generator) -> Geometry:
    views = round(np.exp(random.uniform(*np.log((16, 60) if random.random() < 0.75 else (10, 120)))))
    start, distance, pixel = random.uniform(0, 360), random.uniform(2.5, 6), random.uniform(0.65, 1.05)
    if random.random() < 0.1:
        geometry = arrays_around(grid, views, int(random.integers(3, 8)), start=start, distance=distance, pixel=pixel)
    else:
        arc = random.choice(list(_ARCS), p=list(_ARCS.values()))
        geometry = orbit_around(grid, views, arc, start=start, distance=distance, pixel=pixel)
        # A slab stands for any part of a tall object, so rays may cross it at a slant.
        height = random.uniform(-0.15, 0.15) * random.integers(2) * np.linalg.norm(geometry.source[0] - grid.centre)
        geometry = with_sources_moved(geometry, grid, np.array([0, 0, height]))
    if random.random() < 0.06:
        rows, columns = geometry.detector_shape
        geometry = Geometry(geometry.vectors, (rows, round(columns * random.uniform(0.45, 0.65))))
    return geometry
