"""From a scan to a volume, by any method."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from diffnaf.checkpoints import Checkpoints, fingerprint
from diffnaf.classical.fdk import fdk
from diffnaf.classical.sart import sart
from diffnaf.classical.tv import tv
from diffnaf.devices import choose_device, free_memory
from diffnaf.errors import InputError
from diffnaf.field_of_view import check_placement, choose_grid, margin_for_object
from diffnaf.fields.fit import naf
from diffnaf.grid import Grid
from diffnaf.memory import require_memory
from diffnaf.prepare import bin_to_grid, upright
from diffnaf.progress import Progress, silent
from diffnaf.refine.loop import diff_naf
from diffnaf.refine.plus import diff_naf_plus
from diffnaf.refine.prediction import LARGEST_TILE
from diffnaf.scan import Scan
from diffnaf.settings import Settings
from diffnaf.volume import Volume

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Method:
    """A method that `fits` the views has to model all of the object, also outside the grid that was asked for."""

    run: Callable[[Scan, Grid, Settings], Tensor]
    bytes_per_voxel: int
    fits: bool = True
    bytes_per_tile_voxel: int = 0


METHODS = {
    "diff-naf-plus": Method(diff_naf_plus, 52, bytes_per_tile_voxel=130),
    "diff-naf": Method(diff_naf, 600),
    "naf": Method(naf, 600),
    "tv": Method(tv, 100),
    "sart": Method(sart, 32),
    "fdk": Method(fdk, 20, fits=False),
}
DEFAULT_METHOD = "diff-naf-plus"
_BYTES_PER_PIXEL = 36


def reconstruct(
    scan: Scan,
    method: str | None = None,
    *,
    size: int | None = None,
    voxel: float | None = None,
    grid: Grid | None = None,
    fast: bool = False,
    iterations: int | None = None,
    rounds: int | None = None,
    weights: str | PathLike[str] | None = None,
    device: str | torch.device | None = None,
    seed: int = 0,
    checkpoints: str | PathLike[str] | None = None,
    progress: Progress = silent,
) -> Volume:
    """Attenuation in 1/mm, by "diff-naf-plus" (the default), "diff-naf", "naf", "tv", "sart" or "fdk".

    `size` is the voxels along the longest side and `voxel` their side in mm; `grid` takes the place of both.
    `fast` leaves out all that uses withheld views, and refines less. `rounds` and `weights` are for the first two
    methods. A long job keeps its stages in the folder `checkpoints`, and the same call resumes from them. `progress` is
    called with a stage's name, its steps done and its total.
    """
    name = (method or DEFAULT_METHOD).lower()
    if name not in METHODS:
        raise InputError(f"Unknown method '{method}'. Use one of {', '.join(METHODS)}.")
    if grid is not None and (size, voxel) != (None, None):
        raise InputError("Give either a grid, or its size and voxel.")
    chosen = METHODS[name]
    settings = Settings(
        choose_device(device), iterations, rounds, Path(weights) if weights else None, seed, fast, progress
    )

    scan = upright(scan)
    grid = grid or choose_grid(scan, size, voxel)
    check_placement(scan.geometry, grid)
    scan = bin_to_grid(scan, grid)
    margin = margin_for_object(scan, grid) if chosen.fits else np.zeros(3)
    working = grid.padded(margin)
    _require_room(scan, grid, working, chosen, settings.device)
    log.info("Reconstructing %d views by %s on the %s: %s.", len(scan), name, settings.device.type.upper(), grid)
    if margin.any():
        log.info("The object reaches beyond that, so the fit works on %s.", working)

    if checkpoints is not None and chosen.fits:
        job = fingerprint(scan, settings.weights, name, working, settings.device.type, iterations, rounds, seed, fast)
        settings = replace(settings, keep=Checkpoints(Path(checkpoints), job, settings.device))
    with torch.enable_grad():
        values = chosen.run(scan, working, settings)
    inner = tuple(slice(int(start), int(start) + count) for start, count in zip(margin, grid.shape, strict=True))
    return Volume(values[inner].contiguous().cpu().numpy(), grid)


def _require_room(scan: Scan, grid: Grid, working: Grid, method: Method, device: torch.device) -> None:
    available = free_memory(device)
    whole = _bytes_needed(scan, working, method, 1.0)
    # A coarser grid may also bin the views, but a size that fits without that is certain to.
    smaller = (share for share in 0.95 ** np.arange(400) if _bytes_needed(scan, working, method, share) < available)
    size = max(int(max(grid.shape) * next(smaller, 0)), 1)
    require_memory(whole, f"A volume of {grid}", f"Use --size {size} or less, or fewer --views.", available)


def _bytes_needed(scan: Scan, grid: Grid, method: Method, share: float) -> float:
    """On a grid with this share of the voxels along each side."""
    voxels = grid.count * share**3
    # A view's intermediate image has about four cells for each voxel of a slice.
    for_views = len(scan) * (_BYTES_PER_PIXEL * prod(scan.geometry.detector_shape) + 16 * voxels ** (2 / 3))
    return method.bytes_per_voxel * voxels + method.bytes_per_tile_voxel * min(voxels, LARGEST_TILE) + for_views
