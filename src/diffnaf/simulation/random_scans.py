"""Random scans over the range that users bring, most of them near its middle."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import blurred_by, pixels_per_voxel
from diffnaf.core.scan import Images, Scan
from diffnaf.inverse.physics import Halo, Physics
from diffnaf.preparation.weights import statistical_weights
from diffnaf.projector import Projector
from diffnaf.simulation.layouts import arrays_around, orbit_around, with_sources_displaced
from diffnaf.simulation.scanning import dense_part, exposed, random_physics

_ARCS = {180: 0.45, 220: 0.07, 360: 0.39, 140: 0.04, 100: 0.03, 60: 0.02}
_ARRAYS_SHARE, _REAL_SHARE = 0.2, 0.45
# In squared voxels, beyond our projector's from the finer voxels: from single rays to a small focal spot.
_BLUR_RANGE = (-0.055, 0.015)


def random_scan(fine: Tensor, grid: Grid, slant: float, random: np.random.Generator) -> Scan:
    """A scan of an object that fills the grid's box in finer voxels. A circle's rays rise through it by `slant`.

    It is ideal, or has what calibration and the corrections leave of a real scanner's flaws.
    """
    geometry, real = _random_geometry(grid, slant, random), random.random() < _REAL_SHARE
    actual = _misplaced(geometry, grid, random) if random.random() < (0.6 if real else 0.05) else geometry
    projector = Projector(actual, grid.with_shape(fine.shape))
    clean = projector(fine).cpu().numpy()
    clean = blurred_by(clean, random.uniform(*_BLUR_RANGE) * pixels_per_voxel(geometry, grid) ** 2)
    opacity = random.uniform(1, 4 if real else 2.5) / max(float(clean.max()), 1e-9)
    usual = (3.8, 5.2) if real else (4.4, 5.7)
    photons = 10 ** random.uniform(*(usual if random.random() < 0.72 else (2.3, 6.3)))
    if real:
        dense = projector(dense_part(fine)).cpu().numpy()
        scan = _corrected_scan(clean * opacity, dense * opacity, geometry, photons, random)
    else:
        scan = Scan(geometry, exposed(clean * opacity, geometry, Physics(), photons, random))
    return replace(scan, line_integrals=scan.line_integrals / opacity)


def _corrected_scan(
    clean: Images, dense: Images, geometry: Geometry, photons: float, random: np.random.Generator
) -> Scan:
    physics = random_physics(geometry, random)
    readings = exposed(clean, geometry, physics, photons, random, dense)
    readings += random.uniform(0, 0.004) * random.normal(size=(len(geometry), 1, 1))  # what levelling leaves of drift
    if random.random() < 0.4:  # what a flat leaves of each pixel's gain
        readings += random.uniform(0, 1) ** 2 * min(photons**-0.5, 0.02) * random.normal(size=geometry.detector_shape)
    scan = Scan(geometry, readings)
    scan = replace(scan, weights=statistical_weights(scan, np.zeros(geometry.shape, bool)))
    scan = _misjudged(physics, random).undone(scan)
    # Hardening leaves the scale open.
    scale = np.vdot(clean, clean) / (np.vdot(clean, scan.line_integrals) or 1)
    return replace(scan, line_integrals=scale * scan.line_integrals)


def _misjudged(physics: Physics, random: np.random.Generator) -> Physics:
    bulk, soft, share, width = np.exp(random.normal(0, (0.2, 0.3, 0.2, 0.25))).tolist()
    return Physics(
        (physics.hardening[0] * bulk, physics.hardening[1] * soft),
        tuple(Halo(halo.share * share, halo.width * width) for halo in physics.scatter),
        blur=physics.blur * random.uniform(0.93, 1.03),
        white_noise=physics.white_noise + 0.004,
        scales=tuple((physics.scales * random.normal(1, 0.003, len(physics.scales))).tolist()),
    )


def _misplaced(geometry: Geometry, grid: Grid, random: np.random.Generator) -> Geometry:
    error = min(random.exponential(0.07), 0.4) * random.normal(0, min(grid.voxel), (len(geometry), 2, 3))
    return Geometry(geometry.vectors + np.pad(error, ((0, 0), (0, 2), (0, 0))), geometry.detector_shape)


def _random_geometry(grid: Grid, slant: float, random: np.random.Generator) -> Geometry:
    views = round(np.exp(random.uniform(*np.log((16, 56) if random.random() < 0.8 else (7, 120)))))
    # Scans often start square to the object, and then a half turn's gap lines up with its flat sides.
    start = random.uniform(0, 360) if random.random() < 0.45 else 90 * int(random.integers(4))
    distance, pixel = np.exp(random.uniform(*np.log((2.4, 5.5)))), random.uniform(0.65, 1.05)
    if random.random() < _ARRAYS_SHARE:
        geometry = arrays_around(grid, views, int(random.integers(3, 7)), start=start, distance=distance, pixel=pixel)
    else:
        arc = float(random.choice(list(_ARCS), p=list(_ARCS.values())))
        geometry = orbit_around(grid, views, arc, start=start, distance=distance, pixel=pixel)
        height = -slant * np.linalg.norm(geometry.source[0] - grid.centre)
        geometry = with_sources_displaced(geometry, grid, np.array([0, 0, height]))
    if random.random() < 0.06:
        rows, columns = geometry.detector_shape
        geometry = Geometry(geometry.vectors, (rows, round(columns * random.uniform(0.45, 0.65))))
    return geometry
