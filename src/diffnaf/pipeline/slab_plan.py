"""Whether a volume is made whole or in slabs, and how large those are."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import rows_that_see, upright_geometry
from diffnaf.core.scan import Scan
from diffnaf.core.slabs import THINNEST, Slab, cut_into
from diffnaf.io.files import nearest_folder
from diffnaf.methods.catalogue import IN_SLABS, METHODS, Method
from diffnaf.pipeline.job import Job
from diffnaf.runtime.memory import require_memory
from diffnaf.runtime.ranks import gathered

_BYTES_PER_HELD_PIXEL = 24  # the views as given, corrected and binned, each with its weights
_BYTES_PER_TURN_PIXEL = 200  # FDK holds two sets of views, and may widen one
_FEWEST_VIEWS_IN_A_TURN = 12
_COPIES_ON_DISK = 3  # the slabs, the joined volume and the output


@dataclass(frozen=True)
class Spread:
    """What a job on files can spread its work over. The default is this process's memory alone.

    The volume may lie on disk beside the `output`, and so many `sharers` make it. `other_views` read further sets of
    views, which make up `all_views` with the scan's own.
    """

    output: Path | None = None
    sharers: int = 1
    other_views: Sequence[Callable[[], Scan]] = ()
    all_views: Geometry | None = None


def planned_slabs(job: Job, views: Geometry, wanted: Grid, working: Grid, room: float, spread: Spread) -> list[Slab]:
    """None for a volume that is made at once. One that cannot be made at all is refused."""
    method, voxel_bytes = METHODS[job.name], 4 * wanted.count
    room = min(gathered(room)) if spread.sharers > 1 else room
    fits_whole = method.bytes_needed(views, working) <= room
    if can_be_cut(job) and (not fits_whole or spread.sharers > 1 or spread.other_views):
        left = room - (0 if spread.output else voxel_bytes)
        if slabs := _fewest_slabs(method, views, wanted, working if method.fits else None, left, spread.sharers):
            _require_space(voxel_bytes, wanted, spread.output)
            return slabs
    method.require_room(views, wanted, working, 0 if spread.other_views else room)
    return []


def can_be_cut(job: Job) -> bool:
    return job.name in IN_SLABS and job.prior is None


def turns_for(job: Job, views: Geometry, room: float) -> int:
    """In how many turns so many views are taken. Only FDK can add up their parts."""
    if METHODS[job.name].fits:
        return 1
    return int(
        np.clip(
            _BYTES_PER_TURN_PIXEL * prod(views.shape) // max(room, 1) + 1, 1, len(views) // _FEWEST_VIEWS_IN_A_TURN or 1
        )
    )


def slab_bytes(method: Method, views: Geometry, slab: Slab) -> float:
    views = upright_geometry(views)
    seen = views.with_rows(rows_that_see(views, slab.working))
    return method.bytes_needed(seen, slab.working) + _BYTES_PER_HELD_PIXEL * prod(views.shape)


def overview_grid(methods: Sequence[Method], views: Geometry, grid: Grid, room: float) -> Grid:
    """The same box in voxels of twice the side or more, so that it fits."""
    for step in range(100):
        coarse = grid.with_shape(np.ceil(np.divide(grid.shape, 2 * 1.1**step)))
        if all(method.bytes_needed(views, coarse) < room for method in methods):
            break
    return coarse


def _fewest_slabs(
    method: Method, views: Geometry, wanted: Grid, working: Grid | None, room: float, sharers: int
) -> list[Slab]:
    """That each fit, and that the processes can share evenly."""
    most = max(wanted.shape[views.axis_about(wanted.centre)] // THINNEST, 1)

    def cut(count: int) -> list[Slab]:
        slabs = cut_into(count, wanted, working, views)
        return slabs if all(slab_bytes(method, views, slab) < room for slab in slabs) else []

    if method.bytes_per_voxel * wanted.count / most > room or not (thinnest := cut(most)):
        return []
    return next(filter(None, map(cut, range(sharers, most, sharers))), thinnest)


def _require_space(size: int, grid: Grid, output: Path | None) -> None:
    if output is None:
        require_memory(size, f"A volume of {grid}", "Use a smaller `size`, or reconstruct_files, which needs less.")
    elif (needed := _COPIES_ON_DISK * size) > (free := shutil.disk_usage(nearest_folder(output)).free):
        raise InputError(
            f"A volume of {grid} needs about {needed / 1e9:.4g} GB on the disk of {output}, but {free / 1e9:.3g} GB is "
            "free. Use a smaller `size`, or another disk."
        )
