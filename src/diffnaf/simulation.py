"""Scans of known volumes."""

import logging
from itertools import product

import numpy as np
import torch

from diffnaf.devices import choose_device
from diffnaf.errors import InputError
from diffnaf.geometry import Floats, Geometry
from diffnaf.grid import Grid
from diffnaf.memory import require_memory
from diffnaf.projector import Projector
from diffnaf.scan import Images, Scan
from diffnaf.volume import Volume

log = logging.getLogger(__name__)

WATER_PER_MM = 0.02
_OPAQUE = 20.0  # a line integral that no detector could measure
_RESCALED_PEAK = 3.0
_MAGNIFICATION = 1.5


def as_attenuation(volume: Volume, *, quiet: bool = False) -> Volume:
    """Convert Hounsfield units, known by their air, and scale down grey values that would stop every photon."""
    values, note = volume.values, log.debug if quiet else log.info
    if values.min() <= -500:
        note("Taking the values as Hounsfield units, with water at %g per mm.", WATER_PER_MM)
        return Volume(WATER_PER_MM * (1 + values / 1000).clip(min=0), volume.grid)
    values = values.clip(min=0)
    peak = max(float(values.sum(axis).max()) * volume.grid.voxel[axis] for axis in range(3))
    if peak > _OPAQUE:
        note("The values are too large to be attenuation per mm: multiplying them by %.4g.", _RESCALED_PEAK / peak)
        values *= _RESCALED_PEAK / peak
    return Volume(values, volume.grid)


def orbit_around(
    grid: Grid, views: int, arc: float = 360.0, *, start: float = 0.0, distance: float = 4.0, pixel: float | None = None
) -> Geometry:
    """A circle about the grid's z axis, with a detector that sees all of the grid.

    `arc` and `start` are in degrees, `distance` (source to axis) in half diagonals of the grid, and `pixel` in mm at
    the axis. It defaults to the smallest side of a voxel.
    """
    if views < 1 or not 0 < arc <= 360:
        raise InputError(f"A scan needs 1 view or more over an arc of up to 360 degrees, not {views} over {arc}.")
    radius, to_axis = np.hypot(*grid.extent[:2]) / 2, distance * np.linalg.norm(grid.extent) / 2
    pixel = pixel or min(grid.voxel)
    shadow = grid.extent[2] / (to_axis - radius), 2 * radius / np.sqrt(to_axis**2 - radius**2)
    rows, columns = (int(np.ceil(side * to_axis / pixel)) + 4 for side in shadow)
    circle = Geometry.circular(
        np.radians(start + arc * np.arange(views) / views),
        source_to_axis=float(to_axis),
        source_to_detector=float(_MAGNIFICATION * to_axis),
        pixel=_MAGNIFICATION * pixel,
        detector_shape=(rows, columns),
    )
    return Geometry(circle.vectors + np.outer([1, 1, 0, 0], grid.centre), circle.detector_shape)


def arrays_around(
    grid: Grid, views: int, panels: int, *, start: float = 0.0, distance: float = 4.0, pixel: float | None = None
) -> Geometry:
    """A stationary scanner: over half a turn, `panels` staggered lines of sources, each with parallel detectors."""
    panel, place = np.divmod((np.arange(views) + 0.5) * panels / views, 1)
    facing = orbit_around(grid, panels, 180, start=start, distance=distance, pixel=pixel)[panel.astype(np.intp)]
    reach = np.linalg.norm(facing.source - grid.centre, axis=1, keepdims=True)
    sideways = np.tan((place[:, None] - 0.5) * 0.8 * np.pi / panels) * facing.column_step / facing.pitch[:, 1:]
    return with_sources_moved(facing, grid, reach * (sideways + np.outer(np.arange(views) % 2 - 0.5, [0, 0, 0.2])))


def with_sources_moved(geometry: Geometry, grid: Grid, shifts: Floats) -> Geometry:
    """Move the sources of `orbit_around` parallel to their detectors, which follow the grid's shadow and grow to it."""
    vectors = geometry.vectors.copy()
    vectors[:, 0] += shifts
    vectors[:, 1] -= (_MAGNIFICATION - 1) * shifts
    corners = grid.corner + grid.extent * np.array(list(product((0, 1), repeat=3)))
    rows, columns, _ = Geometry(vectors, (1, 1)).locate(corners)
    return Geometry(vectors, (int(2 * np.abs(rows).max()) + 4, int(2 * np.abs(columns).max()) + 4))


def simulate(
    volume: Volume,
    geometry: Geometry | None = None,
    *,
    views: int = 20,
    arc: float = 360.0,
    photons: float | None = 1e5,
    device: str | torch.device | None = None,
    seed: int = 0,
) -> Scan:
    """Scan a volume of attenuation in 1/mm, in a given geometry or on a circle of `views` over `arc` degrees.

    `photons` is the dose: the mean count in a pixel that sees only air. None gives no noise.
    """
    if photons is not None and not 1 <= photons <= 1e12:
        raise InputError(f"The dose must be from 1 to 1e12 photons per pixel, not {photons}.")
    if geometry is None:
        pixels = views * np.prod(orbit_around(volume.grid, 1).detector_shape, dtype=float)
        require_memory(48 * pixels, f"Simulating {views} views", "Use fewer views or a smaller volume.")
        geometry = orbit_around(volume.grid, views, arc)
    values = torch.tensor(volume.values, dtype=torch.float32, device=choose_device(device))
    clean = Projector(geometry, volume.grid)(values).cpu().numpy()
    return Scan(geometry, clean if photons is None else add_noise(clean, photons, np.random.default_rng(seed)))


def add_noise(line_integrals: Images, photons: float, random: np.random.Generator) -> Images:
    """Poisson noise. A pixel that no photon reaches counts half of one."""
    counts = random.poisson(photons * np.exp(-line_integrals.astype(float)))
    return np.log(photons / np.maximum(counts, 0.5)).astype(np.float32)
