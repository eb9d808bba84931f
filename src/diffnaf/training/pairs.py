"""The refiner's samples: new views rendered from a sparse-view fit, beside the true ones."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool3d, interpolate

from diffnaf.core.grid import Grid
from diffnaf.core.resolution import match_to_grid, pixels_per_voxel
from diffnaf.core.scan import Scan
from diffnaf.core.volume import Volume
from diffnaf.inverse.level import Level
from diffnaf.methods.diff_naf.apgps import ViewPlanner
from diffnaf.methods.diff_naf.drpr import Drat
from diffnaf.methods.fields.grid_fit import GridFit
from diffnaf.projector import Projector
from diffnaf.runtime.settings import Settings
from diffnaf.simulation.random_scans import random_scan
from diffnaf.training.measured import DenseScan
from diffnaf.training.variations import random_slab

_PAIRS_PER_SCAN = 64
_SLAB_VOXELS = 40  # thin slabs give more different scans for the same work


def make_pairs(subject: Volume, size: int, random: np.random.Generator, settings: Settings) -> Tensor:
    """[rendered or true, view, row, column] after DRAT, from one random scan of up to `size` voxels across."""
    across = 2 * round(size * min(random.uniform(0.5, 1.25), 1) / 2)
    grid = Grid((across, across, min(_SLAB_VOXELS, across)))
    fine = random_slab(subject, grid, random).to(settings.device)
    scan = random_scan(fine, grid, 0.0, random)
    volume = _field(scan, grid, settings)

    planner = ViewPlanner(scan.geometry, grid)
    gaps = [planner.gaps[index] for index in np.resize(random.permutation(len(planner.gaps)), _PAIRS_PER_SCAN)]
    projector = Projector(planner.geometry(gaps, random.uniform(0.15, 0.85, _PAIRS_PER_SCAN)), grid)
    return _pairs(projector(volume), projector(avg_pool3d(fine[None], 2)[0]))


def measured_pairs(dense: DenseScan, random: np.random.Generator, settings: Settings) -> Tensor:
    """The same, with measured views as the true ones."""
    scan, rest, truth = dense.sparse_slab(_SLAB_VOXELS, random)
    grid = Grid(truth.shape)
    rest = match_to_grid(rest[np.resize(random.permutation(len(rest)), _PAIRS_PER_SCAN)], grid)
    rendered = Projector(rest.geometry, grid)(_field(scan, grid, settings))
    usable = torch.from_numpy(rest.weights > 0).to(rendered.device)
    pairs = torch.stack([rendered, torch.where(usable, rendered.new_tensor(rest.line_integrals), rendered)])
    # As APGPS renders them: one pixel for each voxel, and here only the rows that see the slab.
    pairs = pairs[:, :, usable.any(2).any(0)]
    shape = np.ceil(pairs.shape[2:] / pixels_per_voxel(rest.geometry, grid).clip(min=1)).astype(int).tolist()
    return _pairs(*interpolate(pairs, shape, mode="bilinear", antialias=True))


def _pairs(rendered: Tensor, true: Tensor) -> Tensor:
    drat = Drat(rendered)
    return torch.stack([drat.apply(rendered), drat.apply(true)]).cpu()


def _field(scan: Scan, grid: Grid, settings: Settings) -> Tensor:
    fit = GridFit(Level(scan, grid, settings.device), settings)
    fit.begin()
    return fit.volume()
