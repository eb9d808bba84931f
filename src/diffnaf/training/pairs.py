"""The refiner's samples: new views rendered from a sparse-view fit, beside the true ones."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool3d, interpolate

from diffnaf.core.grid import Grid
from diffnaf.core.resolution import match_to_grid, pixels_per_voxel
from diffnaf.core.scan import Scan
from diffnaf.core.volume import Volume
from diffnaf.methods.diff_naf.apgps import ViewPlanner
from diffnaf.methods.diff_naf.drpr import Drat
from diffnaf.methods.fields.fit import fitted
from diffnaf.methods.fields.grid_fit import GridFit
from diffnaf.projector import Projector
from diffnaf.runtime.settings import Settings
from diffnaf.simulation.layouts import orbit_around
from diffnaf.simulation.scanning import add_noise
from diffnaf.training.measured import DenseScan
from diffnaf.training.variations import random_slab

_PAIRS_PER_SCAN = 64
_SLAB_VOXELS = 40  # thin slabs give more different scans for the same work


def make_pairs(subject: Volume, size: int, random: np.random.Generator, settings: Settings) -> Tensor:
    """[rendered or true, view, row, column] after DRAT, from one random scan of up to `size` voxels across."""
    across = 2 * round(size * min(random.uniform(0.5, 1.25), 1) / 2)
    grid = Grid((across, across, min(_SLAB_VOXELS, across)))
    fine = random_slab(subject, grid, random).to(settings.device)
    scan = _random_scan(fine, grid, random)
    volume = fitted(GridFit, scan, grid, settings)

    planner = ViewPlanner(scan.geometry, grid)
    gaps = [planner.gaps[index] for index in np.resize(random.permutation(len(planner.gaps)), _PAIRS_PER_SCAN)]
    projector = Projector(planner.geometry(gaps, random.uniform(0.15, 0.85, _PAIRS_PER_SCAN)), grid)
    return _pairs(projector(volume), projector(avg_pool3d(fine[None], 2)[0]))


def measured_pairs(dense: DenseScan, random: np.random.Generator, settings: Settings) -> Tensor:
    """The same, with measured views as the true ones."""
    scan, rest, truth = dense.sparse_slab(_SLAB_VOXELS, random)
    grid = Grid(truth.shape)
    rest = match_to_grid(rest[np.resize(random.permutation(len(rest)), _PAIRS_PER_SCAN)], grid)
    rendered = Projector(rest.geometry, grid)(fitted(GridFit, scan, grid, settings))
    usable = torch.from_numpy(rest.weights > 0).to(rendered.device)
    pairs = torch.stack([rendered, torch.where(usable, rendered.new_tensor(rest.line_integrals), rendered)])
    # As APGPS renders them: one pixel for each voxel, and here only the rows that see the slab.
    pairs = pairs[:, :, usable.any(2).any(0)]
    shape = np.ceil(pairs.shape[2:] / pixels_per_voxel(rest.geometry, grid).clip(min=1)).astype(int).tolist()
    return _pairs(*interpolate(pairs, shape, mode="bilinear", antialias=True))


def _pairs(rendered: Tensor, true: Tensor) -> Tensor:
    drat = Drat(rendered)
    return torch.stack([drat.apply(rendered), drat.apply(true)]).cpu()


def _random_scan(fine: Tensor, grid: Grid, random: np.random.Generator) -> Scan:
    geometry = orbit_around(
        grid,
        views=round(np.exp(random.triangular(np.log(10), np.log(20), np.log(64)))),
        arc=random.choice([180, 180, 220, 360, 360]),
        start=random.uniform(0, 360),
        distance=random.uniform(2.5, 6),
        pixel=random.uniform(0.6, 0.9),
    )
    clean = Projector(geometry, grid.with_shape(fine.shape))(fine).cpu().numpy()
    opacity = random.uniform(1, 2.5) / max(float(clean.max()), 1e-9)
    photons = 10 ** random.triangular(2.5, 5.3, 6)
    return Scan(geometry, add_noise(clean * opacity, photons, random) / opacity)
