"""The methods of reconstruction, with the options that each takes and the memory that it needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path

import numpy as np
from torch import Tensor

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import binning_for
from diffnaf.core.scan import Scan
from diffnaf.inverse.problem import Problem
from diffnaf.methods.diff_naf import drpr
from diffnaf.methods.diff_naf.loop import fitted_with_drpr
from diffnaf.methods.fdk import fdk
from diffnaf.methods.fields.field import Field
from diffnaf.methods.fields.fit import MakeFit, fitted
from diffnaf.methods.fields.frequency import Intomo, Nerf
from diffnaf.methods.fields.grid_fit import GridFit
from diffnaf.methods.fields.neat import Neat
from diffnaf.methods.fields.ray_fit import RayFit
from diffnaf.methods.fields.sax_nerf import SaxNerf
from diffnaf.methods.plus import refiner as volume_refiner
from diffnaf.methods.plus.method import diff_naf_plus
from diffnaf.methods.plus.prediction import LARGEST_TILE
from diffnaf.methods.result import Result
from diffnaf.methods.sart import sart
from diffnaf.methods.tv import tv
from diffnaf.runtime.memory import require_memory
from diffnaf.runtime.settings import Settings

_BYTES_PER_PIXEL = 36
_BYTES_PER_CELL = 16  # a view's intermediate image has about four for each voxel of a slice
_OF_TV = frozenset({"iterations", "prior", "tv_weight", "start"})
_OF_FIELDS = frozenset({"iterations", "seconds", "published"})
_OF_DRPR = frozenset({"rounds", "weights", "new_views", "labels", "pseudo_weight"})


@dataclass(frozen=True)
class Method:
    """A method that `fits` the views has to model all of the object, also outside the grid that was asked for.

    `options` are those that it takes, of the ones that some method would ignore.
    """

    run: Callable[[Problem, Settings], Result]
    bytes_per_voxel: int
    options: frozenset[str]
    fits: bool = True
    bytes_per_tile_voxel: int = 0
    shipped_weights: Path | None = None

    def require_room(self, views: Geometry, grid: Grid, working: Grid, room: float) -> None:
        """For the whole volume at once, in so many bytes."""
        shares = (share for share in 0.95 ** np.arange(400) if self.bytes_needed(views, working, share) < room)
        if (needed := self.bytes_needed(views, working)) > room:
            cure = f"Use `size` {max(int(max(grid.shape) * next(shares, 0)), 1)} or less, or fewer `views`."
            require_memory(needed, f"A volume of {grid}", cure, room)

    def bytes_needed(self, views: Geometry, grid: Grid, share: float = 1.0) -> float:
        """With this share of the voxels along each side. That may bin the views further, which is not counted on."""
        voxels, sides = grid.count * share**3, np.sort(grid.shape) * share
        pixels = prod(np.floor_divide(views.detector_shape, binning_for(views, grid)).tolist())
        for_views = len(views) * (_BYTES_PER_PIXEL * pixels + _BYTES_PER_CELL * sides[0] * sides[2])
        return self.bytes_per_voxel * voxels + self.bytes_per_tile_voxel * min(voxels, LARGEST_TILE) + for_views


METHODS = {
    "diff-naf-plus": Method(
        diff_naf_plus,
        84,
        _OF_TV | {"rounds", "weights"},
        bytes_per_tile_voxel=80,
        shipped_weights=volume_refiner.SHIPPED_WEIGHTS,
    ),
    "tv": Method(tv, 80, _OF_TV),
    "sart": Method(sart, 24, frozenset({"iterations"})),
    "fdk": Method(fdk, 20, frozenset(), fits=False),
}
DEFAULT_METHOD = "diff-naf-plus"
IN_SLABS = tuple(METHODS)  # fields, which are added below, are fitted whole


def add_method(name: str, run: Callable[[Scan, Grid, Settings], Tensor], bytes_per_voxel: int = 100) -> None:
    """Make a method known to `reconstruct` and `run_study`. `run` returns attenuation in 1/mm on the grid."""

    def on_problem(problem: Problem, settings: Settings) -> Result:
        return Result(run(problem.fine.scan, problem.fine.grid, settings), settings.iterations, settings.rounds)

    METHODS[_new_name(name)] = Method(on_problem, bytes_per_voxel, _OF_FIELDS | _OF_DRPR | {"smoothing"})


def add_field(name: str, field: Callable[[int, bool], Field]) -> None:
    """Make a kind of `Field` known as two methods: `name`, and "diff-" + `name`, which adds DRPR."""
    _add_fit(name, partial(RayFit, field), 60, _OF_FIELDS)


def _add_fit(name: str, make_fit: MakeFit, bytes_per_voxel: int, options: frozenset[str]) -> None:
    plain, refined = _new_name(name), _new_name(f"diff-{name}")
    METHODS[plain] = Method(partial(fitted, make_fit), bytes_per_voxel, options)
    METHODS[refined] = Method(
        partial(fitted_with_drpr, make_fit), bytes_per_voxel, options | _OF_DRPR, shipped_weights=drpr.SHIPPED_WEIGHTS
    )


def _new_name(name: str) -> str:
    if name.lower() in METHODS:
        raise InputError(f"There is already a method '{name}'. Choose another name.")
    return name.lower()


_add_fit("naf", GridFit, 600, _OF_FIELDS | {"smoothing"})
add_field("intomo", Intomo)
add_field("nerf", Nerf)
add_field("neat", Neat)
add_field("sax-nerf", SaxNerf)


def method_name(asked: str | None) -> str:
    if (name := (asked or DEFAULT_METHOD).lower()) not in METHODS:
        raise InputError(f"Unknown method '{asked}'. Use one of {', '.join(METHODS)}.")
    return name
