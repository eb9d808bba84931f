"""The simultaneous algebraic reconstruction technique (Andersen and Kak, 1984), one view at a time."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.scan import Images
from diffnaf.inverse.problem import Problem
from diffnaf.methods.result import Result
from diffnaf.projector import Projector
from diffnaf.runtime.progress import steps
from diffnaf.runtime.settings import Settings

_DEFAULT_UPDATES = 400
_FEWEST_SWEEPS, _MOST_SWEEPS = 2, 20
_SIZE_FOR_LENGTHS = 48  # in a box that is wider by their blur, so that none is too short
_LEAST_DEPTH = 1e-4


def sart(problem: Problem, settings: Settings) -> Result:
    """`iterations` sweeps through the views in random order, keeping attenuation at 0 or more."""
    scan, grid = problem.fine.matched(), problem.fine.grid
    projector, volume = Projector(scan.geometry, grid), torch.zeros(grid.shape, device=settings.device)
    measured, usable = (torch.from_numpy(each).to(settings.device) for each in (scan.line_integrals, scan.weights > 0))
    # A ray that only grazes the volume would turn its noise into huge values there.
    box = grid.with_shape(np.minimum(grid.shape, _SIZE_FOR_LENGTHS))
    box = Grid(box.shape, (grid.extent + np.subtract(box.voxel, grid.voxel)) / box.shape, box.centre)
    gains = usable / Projector(scan.geometry, box)(volume.new_ones(box.shape)).clamp_(min=grid.extent.min() / 4)
    ends = _ends(grid, scan.geometry.axis_about(grid.centre))

    sweeps = settings.iterations or int(np.clip(_DEFAULT_UPDATES // len(scan), _FEWEST_SWEEPS, _MOST_SWEEPS))

    def swept(sweep: int, order: np.ndarray) -> list[Tensor]:
        for update in steps(settings.progress, f"SART, sweep {sweep} of {sweeps}", len(order)):
            view = slice(order[update], order[update] + 1)
            single = projector[view]
            correction = single.adjoint(gains[view] * (measured[view] - single(volume)))
            coverage = torch.from_numpy(_coverage(single.geometry, ends, grid)).to(volume.device, non_blocking=True)
            volume.addcdiv_(correction, coverage).clamp_(min=0)
        return [volume]

    random = np.random.default_rng(settings.seed)
    for sweep in range(1, sweeps + 1):
        (volume,) = settings.keep(f"SART, sweep {sweep}", partial(swept, sweep, random.permutation(len(scan))))
        settings.budget.show_volume(f"SART, sweep {sweep}", volume.clone, finished=True)
    return Result(volume, sweeps)


def _ends(grid: Grid, axis: int) -> Floats:
    """[2, x, y, z, 3]: the centres of the first and the last slice's voxels along this axis."""
    axes = [centres[[0, -1]] if number == axis else centres for number, centres in enumerate(grid.axes())]
    return np.stack(np.split(np.stack(np.meshgrid(*axes, indexing="ij"), -1), 2, axis))


def _coverage(view: Geometry, ends: Floats, grid: Grid) -> Images:
    """The summed lengths of one view's rays in a voxel, at most, for each line along the axis.

    They follow from the density of the rays, which saves a second backprojection.
    """
    normal, rays = np.cross(view.column_step[0], view.row_step[0]), ends - view.source[0]
    normal /= normal @ (view.centre[0] - view.source[0])
    depths = (rays @ normal).clip(min=_LEAST_DEPTH)
    density = np.sqrt(np.einsum("...i,...i", rays, rays)) / (depths**3 * view.pixel_area * view.detector_distance)
    return (np.prod(grid.voxel) * density.max(0)).astype(np.float32)
