"""Take what lies far outside a grid out of the views, so that a fit need not model it finely."""

from dataclasses import replace

import numpy as np
import torch

from diffnaf.core.field_of_view import choose_grid, margin_for_object
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import bin_to_grid, overhang
from diffnaf.core.scan import Scan
from diffnaf.inverse.level import Level
from diffnaf.inverse.truncation import extrapolated, is_truncated, object_box, widened
from diffnaf.inverse.tv_fit import TvFit, weight_for_noise
from diffnaf.projector import Projector
from diffnaf.runtime.progress import prefixed, quiet
from diffnaf.runtime.settings import Settings

_AFFORDABLE_VOXELS = 128**3
_AFFORDABLE_GROWTH = 3
_NEAR_MARGIN = 0.1  # of the grid's size; it takes up what the coarse fit gets wrong
_LEAST_NEAR_MARGIN = 3
_WEAKEST_WEIGHT = 0.005
_COMPLETING_WEIGHT = 0.25


def working_grid(scan: Scan, grid: Grid) -> tuple[Grid, bool]:
    """The grid with a margin for the object, and whether that holds all of it."""
    margin = margin_for_object(scan, grid)
    padded = grid.padded(margin)
    # A grid that is wider than the views says where the object ends, which settles more than any guess.
    needs_guess = np.delete(margin, scan.geometry.axis_about(grid.centre)).any() and is_truncated(scan)
    if padded.count <= max(_AFFORDABLE_VOXELS, _AFFORDABLE_GROWTH * grid.count) and not needs_guess:
        return padded, True
    near = np.maximum(np.ceil(_NEAR_MARGIN * np.array(grid.shape)), _LEAST_NEAR_MARGIN)
    return grid.padded(np.minimum(margin, near)), False


def without_surroundings(scan: Scan, grid: Grid, settings: Settings) -> Scan:
    """The views of what lies in the grid alone, by a coarse fit to the whole object."""
    box = choose_grid(scan.geometry)
    coarse = bin_to_grid(scan, box)
    whole = object_box(coarse, box).capped(_AFFORDABLE_VOXELS)
    coarse = bin_to_grid(coarse, whole)
    truncated = is_truncated(coarse)
    level = Level(extrapolated(coarse) if truncated else coarse, whole, settings.device)
    weight, progress = max(weight_for_noise(level.noise), _WEAKEST_WEIGHT), prefixed(settings.progress, "Surroundings")
    with quiet():
        values = TvFit(level, Settings(settings.device, progress=progress, tv_weight=weight)).attenuation()
    return without_outside(_completed(scan, values, whole, grid) if truncated else scan, values, whole, grid)


def _completed(scan: Scan, values: torch.Tensor, whole: Grid, grid: Grid) -> Scan:
    """Wide enough to see all of the grid, with the coarse fit's line integrals where none were measured.

    Without them, a fine fit would lose the level that the coarse one settled.
    """
    rows, columns = scan.geometry.detector_shape
    more = overhang(scan.geometry, grid)[1]
    guessed = Projector(Geometry(scan.geometry.vectors, (rows, columns + 2 * more)), whole)(values).cpu().numpy()
    return widened(scan, guessed[..., :more], guessed[..., more + columns :], _COMPLETING_WEIGHT)


def without_outside(scan: Scan, values: torch.Tensor, whole: Grid, grid: Grid) -> Scan:
    """Subtract the part of a volume that lies outside the grid, and mask the rays that miss the grid."""
    x, y, z = np.ix_(
        *(
            ((half - np.abs(centres - middle)) / side + 0.5).clip(0, 1)
            for centres, side, middle, half in zip(whole.axes(), whole.voxel, grid.centre, grid.extent / 2, strict=True)
        )
    )
    outside = Projector(scan.geometry, whole)(values * values.new_tensor(1 - x * y * z))
    block = grid.with_shape((16, 16, 16))
    crossing = Projector(scan.geometry, block)(values.new_ones(block.shape)) > grid.extent.min() / 4
    return replace(
        scan,
        line_integrals=scan.line_integrals - outside.cpu().numpy(),
        weights=scan.weights * crossing.cpu().numpy(),
    )
