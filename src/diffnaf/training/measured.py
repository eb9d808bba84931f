"""Samples from a densely measured scan: a few of its views are the input, and other views give the truth."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from diffnaf.calibration.mismatch import judge_mismatch, unexplained_share
from diffnaf.calibration.steps import calibrated
from diffnaf.core.field_of_view import choose_grid
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import binning_for
from diffnaf.core.scan import Scan
from diffnaf.inverse.level import Level
from diffnaf.inverse.problem import Problem
from diffnaf.inverse.surroundings import without_outside
from diffnaf.inverse.tv_fit import TvFit
from diffnaf.io.files import naming
from diffnaf.io.scans import describe, open_scan
from diffnaf.runtime.progress import quiet
from diffnaf.runtime.settings import Settings

FEWEST_VIEWS = 90
_MOST_VIEWS = 360
_INPUT_ONE_IN = 3
_SPARSE_VIEWS = (14, 50)


@dataclass(frozen=True)
class DenseScan:
    """`truth` comes from `rest` alone, so that it shares no noise with the `inputs`. Voxels are 1 long, about 0."""

    inputs: Scan
    rest: Scan
    truth: Tensor

    def sparse_slab(self, thickness: int, random: np.random.Generator) -> tuple[Scan, Scan, Tensor]:
        """A few evenly spread input views of a slab across the axis, the other views of it, and its truth."""
        count = min(round(np.exp(random.uniform(*np.log(_SPARSE_VIEWS)))), len(self.inputs) * 2 // 3)
        views = ((np.arange(count) + random.random()) * len(self.inputs) / count).astype(np.intp)
        axis = self.inputs.geometry.axis_about(0)
        length = self.truth.shape[axis]
        thickness = min(thickness, length)
        mass = np.convolve(self.truth.movedim(axis, 0).sum((1, 2)).double().cpu(), np.ones(thickness), "valid")
        first = int(random.choice(len(mass), p=mass / mass.sum()))
        truth, centre = self.truth.narrow(axis, first, thickness), np.eye(3)[axis] * (first + (thickness - length) / 2)

        def of_slab(scan: Scan) -> Scan:
            scan = without_outside(scan, self.truth, Grid(self.truth.shape), Grid(truth.shape, 1.0, centre))
            # Training takes the last axis for the scan's.
            vectors = np.roll(scan.geometry.shifted(-centre).vectors, 2 - axis, 2)
            return replace(scan, geometry=Geometry(vectors, scan.geometry.detector_shape))

        order = np.roll([0, 1, 2], 2 - axis).tolist()
        return of_slab(self.inputs[views]), of_slab(self.rest), truth.permute(order).contiguous()


@lru_cache(maxsize=4)
def open_dense_scan(path: Path, size: int, device: torch.device) -> DenseScan:
    source, settings = open_scan(describe(path)), Settings(device, fast=True)
    binning = binning_for(source.geometry, choose_grid(source.geometry, size=size))
    with naming(path), quiet():
        scan = source.read(min(source.distinct_views(), _MOST_VIEWS), binning)
        grid = choose_grid(scan.geometry, source.description.grid, size)
        problem = calibrated(Problem(scan, grid, settings), settings).problem
        judge_mismatch(unexplained_share(problem), force=False)
        scan, grid = problem.fine.scan, problem.fine.grid
    in_voxels = scan.geometry.shifted(np.negative(grid.centre)).vectors / grid.voxel
    scan = replace(scan, geometry=Geometry(in_voxels, scan.geometry.detector_shape))
    is_input = np.arange(len(scan)) % _INPUT_ONE_IN == 0
    inputs, rest = scan[np.flatnonzero(is_input)], scan[np.flatnonzero(~is_input)]
    return DenseScan(inputs, rest, TvFit(Level(rest, Grid(grid.shape), device), settings).attenuation())
