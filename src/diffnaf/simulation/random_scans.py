"""Random scans over the range that users bring, most of them near its middle."""

import numpy as np
from torch import Tensor

from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.scan import Scan
from diffnaf.projector import Projector
from diffnaf.simulation.layouts import arrays_around, orbit_around, with_sources_displaced
from diffnaf.simulation.scanning import add_noise

_ARCS = {180: 0.6, 220: 0.08, 360: 0.24, 140: 0.05, 100: 0.03}


def random_scan(fine: Tensor, grid: Grid, slant: float, random: np.random.Generator) -> Scan:
    """A scan of an object that fills the grid's box in finer voxels. A circle's rays rise through it by `slant`."""
    geometry = actual = _random_geometry(grid, slant, random)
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


def _random_geometry(grid: Grid, slant: float, random: np.random.Generator) -> Geometry:
    views = round(np.exp(random.uniform(*np.log((16, 60) if random.random() < 0.75 else (10, 120)))))
    # Scans often start square to the object, and then a half turn's gap lines up with its flat sides.
    start = random.uniform(0, 360) if random.random() < 0.45 else 90 * int(random.integers(4))
    distance, pixel = np.exp(random.uniform(*np.log((2.4, 5.5)))), random.uniform(0.65, 1.05)
    if random.random() < 0.1:
        geometry = arrays_around(grid, views, int(random.integers(3, 8)), start=start, distance=distance, pixel=pixel)
    else:
        arc = float(random.choice(list(_ARCS), p=list(_ARCS.values())))
        geometry = orbit_around(grid, views, arc, start=start, distance=distance, pixel=pixel)
        height = -slant * np.linalg.norm(geometry.source[0] - grid.centre)
        geometry = with_sources_displaced(geometry, grid, np.array([0, 0, height]))
    if random.random() < 0.06:
        rows, columns = geometry.detector_shape
        geometry = Geometry(geometry.vectors, (rows, round(columns * random.uniform(0.45, 0.65))))
    return geometry
