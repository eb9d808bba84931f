"""A ball phantom, for calibration."""

from pathlib import Path

import numpy as np

from diffnaf.core.geometry import Floats
from diffnaf.core.volume import Volume
from diffnaf.io.tables import write_beads
from diffnaf.simulation.phantoms.canvas import SIDE_MM, Canvas

_COUNT, _TURNS = 30, 3.4
_HELIX, _HEIGHT = 0.76, 0.8  # its radius, and half its height
_BEAD, _WALL = 0.04, 0.1  # the radius, and half the thickness
_METAL, _PLASTIC = 0.095, 0.01


def bead_centres(seed: int = 0) -> Floats:
    """[bead, xyz] in mm, on a helix. The seed makes its steps uneven, so that it has no symmetry."""
    along = np.linspace(-1, 1, _COUNT)
    angles = np.pi * _TURNS * along + np.random.default_rng(seed).uniform(-0.15, 0.15, _COUNT)
    return SIDE_MM / 2 * np.column_stack([_HELIX * np.cos(angles), _HELIX * np.sin(angles), _HEIGHT * along])


def save_beads(folder: Path, seed: int = 0) -> None:
    """The phantom's beads.txt."""
    write_beads(bead_centres(seed), folder / "beads.txt")


def beads(size: int, seed: int = 0, slices: int | None = None) -> Volume:
    """Metal balls, 4 mm across, in the wall of a plastic tube."""
    canvas = Canvas(size, slices)
    x, y, z = canvas.coordinates(np.eye(3))
    canvas.cover(np.minimum(_WALL - np.abs(np.hypot(x, y) - _HELIX), _HEIGHT + _WALL - np.abs(z)), _PLASTIC)
    for centre in bead_centres(seed) / (SIDE_MM / 2):
        box = canvas.box(centre, np.full(3, _BEAD + canvas.voxel))
        canvas.cover(_BEAD - np.sqrt(sum(each**2 for each in canvas.coordinates(np.eye(3), centre, box))), _METAL, box)
    return canvas.volume()
