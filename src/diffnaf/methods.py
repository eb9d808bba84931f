"""The methods of reconstruction, and the memory that each needs."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from diffnaf.classical.fdk import fdk
from diffnaf.classical.sart import sart
from diffnaf.classical.tv import tv
from diffnaf.devices import free_memory
from diffnaf.errors import InputError
from diffnaf.fields.fit import naf
from diffnaf.grid import Grid
from diffnaf.memory import require_memory
from diffnaf.refine import drpr, volume_refiner
from diffnaf.refine.loop import diff_naf
from diffnaf.refine.plus import diff_naf_plus
from diffnaf.refine.prediction import LARGEST_TILE
from diffnaf.scan import Scan
from diffnaf.settings import Settings

_BYTES_PER_PIXEL = 36


@dataclass(frozen=True)
class Method:
    """A method that `fits` the views has to model all of the object, also outside the grid that was asked for."""

    run: Callable[[Scan, Grid, Settings], Tensor]
    bytes_per_voxel: int
    fits: bool = True
    bytes_per_tile_voxel: int = 0
    shipped_weights: Path | None = None

    def require_room(self, scan: Scan, grid: Grid, working: Grid, device: torch.device) -> None:
        available = free_memory(device)
        # A coarser grid may also bin the views, but a size that fits without that is certain to.
        smaller = (share for share in 0.95 ** np.arange(400) if self._bytes_needed(scan, working, share) < available)
        cure = f"Use --size {max(int(max(grid.shape) * next(smaller, 0)), 1)} or less, or fewer --views."
        require_memory(self._bytes_needed(scan, working, 1.0), f"A volume of {grid}", cure, available)

    def _bytes_needed(self, scan: Scan, grid: Grid, share: float) -> float:
        """On a grid with this share of the voxels along each side."""
        voxels = grid.count * share**3
        # A view's intermediate image has about four cells for each voxel of a slice.
        for_views = len(scan) * (_BYTES_PER_PIXEL * prod(scan.geometry.detector_shape) + 16 * voxels ** (2 / 3))
        return self.bytes_per_voxel * voxels + self.bytes_per_tile_voxel * min(voxels, LARGEST_TILE) + for_views


METHODS = {
    "diff-naf-plus": Method(
        diff_naf_plus, 52, bytes_per_tile_voxel=130, shipped_weights=volume_refiner.SHIPPED_WEIGHTS
    ),
    "diff-naf": Method(diff_naf, 600, shipped_weights=drpr.SHIPPED_WEIGHTS),
    "naf": Method(naf, 600),
    "tv": Method(tv, 100),
    "sart": Method(sart, 32),
    "fdk": Method(fdk, 20, fits=False),
}
DEFAULT_METHOD = "diff-naf-plus"


def method_name(asked: str | None) -> str:
    if (name := (asked or DEFAULT_METHOD).lower()) not in METHODS:
        raise InputError(f"Unknown method '{asked}'. Use one of {', '.join(METHODS)}.")
    return name
