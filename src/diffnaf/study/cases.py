"""A subject at one view count: its sparse scan, and what to judge a result by."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.ndimage import zoom

from diffnaf.api import reconstruct
from diffnaf.core.arrays import volume_means
from diffnaf.core.errors import InputError
from diffnaf.core.evaluation import rms
from diffnaf.core.field_of_view import choose_grid, view_shares
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import binning_for, match_to_grid
from diffnaf.core.scan import Scan, evenly_spread
from diffnaf.core.volume import Volume
from diffnaf.inverse.surroundings import without_outside
from diffnaf.inverse.truncation import object_box
from diffnaf.io.scans import describe, open_scan
from diffnaf.io.volumes import load_volume
from diffnaf.pipeline.calibration import calibrate
from diffnaf.projector import Projector
from diffnaf.simulation.scanning import as_attenuation, simulate
from diffnaf.study.plan import Plan

log = logging.getLogger(__name__)

_SIMULATED_SIZE = 64
_MOST_WITHHELD = 60
_SEEN_BY = 0.9


@dataclass(frozen=True)
class Case:
    """Only the `seen` voxels are scored. `withheld` views show what lies in the truth's grid alone."""

    scan: Scan
    truth: Volume
    seen: np.ndarray | bool = True
    withheld: Scan | None = None

    def withheld_error(self, values: np.ndarray) -> float | None:
        """The RMS error of the line integrals that a volume predicts."""
        if self.withheld is None:
            return None
        predicted = Projector(self.withheld.geometry, self.truth.grid)(torch.from_numpy(values)).numpy()
        return rms((predicted - self.withheld.line_integrals)[self.withheld.weights > 0])


def make_case(plan: Plan, label: str, views: int, device: torch.device) -> Case:
    subject = plan.subjects[label]
    if "volume" in subject:
        return _simulated(plan, subject, views, device)
    source = open_scan(describe(plan.folder / with_views(subject["scan"], views)))
    grid = choose_grid(source.geometry, source.description.grid, plan.size)
    if "truth" not in subject:
        return _measured(
            calibrate(source.read(None, binning_for(source.geometry, grid)), device=device), grid, views, device
        )
    truth = load_volume(plan.folder / with_views(subject["truth"], views), grid.voxel[0]).values
    if truth.shape != grid.shape:
        raise InputError(
            f"The truth of {label} has shape {truth.shape}, but the study's grid is {grid}. Give one grid."
        )
    return Case(source.read(views), Volume(truth, grid))


def with_views(path: str, views: int) -> str:
    return path.replace("{views}", str(views))


def _simulated(plan: Plan, subject: dict[str, Any], views: int, device: torch.device) -> Case:
    """From twice the resolution, so that no method's model of the scan is exact."""
    volume = as_attenuation(load_volume(plan.folder / subject["volume"]))
    grid = volume.grid.with_size(plan.size or _SIMULATED_SIZE)
    shape = 2 * np.array(grid.shape)
    fine = zoom(volume.values, shape / volume.grid.shape, order=1, mode="nearest", grid_mode=True)
    options = {key: value for key, value in subject.items() if key != "volume"}
    scan = simulate(Volume(fine, grid.with_shape(shape)), views=views, device=device, **options)
    return Case(scan.placed(scan.geometry), Volume(volume_means(fine, (2, 2, 2)), grid))


def _measured(whole: Scan, grid: Grid, views: int, device: torch.device) -> Case:
    """The truth is the other views' SART volume, which has no prior."""
    used = evenly_spread(len(whole), views)
    if len(whole) < 3 * views:
        raise InputError(f"A scan with no truth needs three times the {views} views that are taken from it.")
    rest = whole[np.setdiff1d(np.arange(len(whole)), used)]
    box = object_box(rest, grid)
    dense = reconstruct(rest, "sart", grid=box, device=device).values
    margin = np.subtract(box.shape, grid.shape) // 2
    withheld = match_to_grid(rest[evenly_spread(len(rest), min(len(rest), _MOST_WITHHELD))], grid)
    return Case(
        whole[used],
        Volume(dense[tuple(map(slice, margin, margin + grid.shape))], grid),
        view_shares(whole.geometry, grid) >= _SEEN_BY,
        without_outside(withheld, torch.from_numpy(dense), box, grid),
    )
