"""From a scan to a volume, by any method."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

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


METHODS = {
    "diff-naf-plus": Method(diff_naf_plus, 600),
    "diff-naf": Method(diff_naf, 600),
    "naf": Method(naf, 600),
    "tv": Method(tv, 100),
    "sart": Method(sart, 32),
    "fdk": Method(fdk, 20, fits=False),
}
DEFAULT_METHOD = "diff-naf-plus"
_BYTES_PER_PIXEL = 80


def reconstruct(
    scan: Scan,
    method: str | None = None,
    *,
    size: int | None = None,
    voxel: float | None = None,
    grid: Grid | None = None,
    iterations: int | None = None,
    rounds: int | None = None,
    weights: str | PathLike[str] | None = None,
    device: str | torch.device | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Volume:
    """Attenuation in 1/mm, by "diff-naf-plus" (the default), "diff-naf", "naf", "tv", "sart" or "fdk".

    `size` is the voxels along the longest side and `voxel` their side in mm; `grid` takes the place of both.
    `rounds` and `weights` are for the first two methods. `progress` is called with a stage's name, its steps done and
    its total.
    """
    name = (method or DEFAULT_METHOD).lower()
    if name not in METHODS:
        raise InputError(f"Unknown method '{method}'. Use one of {', '.join(METHODS)}.")
    if grid is not None and (size, voxel) != (None, None):
        raise InputError("Give either a grid, or its size and voxel.")
    chosen = METHODS[name]
    settings = Settings(choose_device(device), iterations, rounds, Path(weights) if weights else None, seed, progress)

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

    with torch.enable_grad():
        values = chosen.run(scan, working, settings)
    inner = tuple(slice(int(start), int(start) + count) for start, count in zip(margin, grid.shape, strict=True))
    return Volume(values[inner].contiguous().cpu().numpy(), grid)


def _require_room(scan: Scan, grid: Grid, working: Grid, method: Method, device: torch.device) -> None:
    # A view's intermediate image has about four cells for each voxel of a slice.
    for_views = len(scan) * (_BYTES_PER_PIXEL * prod(scan.geometry.detector_shape) + 16 * working.count ** (2 / 3))
    needed, available = method.bytes_per_voxel * working.count + for_views, free_memory(device)
    fitting = int(0.9 * max(grid.shape) * (available / needed) ** (1 / 3))
    require_memory(needed, f"A volume of {grid}", f"Use --size {fitting} or less, or fewer --views.", available)
