"""Reconstruct one volume in slabs: because it does not fit into memory, or so that several processes share it."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import rows_that_see
from diffnaf.core.slabs import Slab, joined_slices
from diffnaf.inverse.level import Level
from diffnaf.inverse.problem import Problem, Turn
from diffnaf.inverse.surroundings import without_outside
from diffnaf.inverse.tv_fit import TvFit
from diffnaf.io.files import nearest_folder, writing
from diffnaf.methods.catalogue import METHODS, Method
from diffnaf.methods.result import Result
from diffnaf.pipeline.slab_plan import Spread, overview_grid
from diffnaf.runtime.progress import Budget, prefixed, quiet
from diffnaf.runtime.ranks import gathered, own_share, rank
from diffnaf.runtime.settings import Keep, Settings

log = logging.getLogger(__name__)

_FOUND = ("tv_weight", "kept_share", "iterations", "rounds")


class ShareDone(Exception):  # noqa: N818
    """This process has made its slabs, and another joins them."""


@dataclass(frozen=True)
class Slabbed:
    """`problems` give the scan, or for FDK, every so many of `all_views` in turn."""

    slabs: Sequence[Slab]
    problems: Sequence[Callable[[], Problem]]
    method: Method
    settings: Settings
    keep: Keep
    all_views: Geometry | None

    def made(self, wanted: Grid, spread: Spread) -> tuple[Result, dict[str, Any]]:
        """The result, and what the record says of its slabs. Of several processes, only the first gets them."""
        if spread.sharers > 1:
            for number in own_share(len(self.slabs)):
                self._kept(number)
            gathered(None)
            if rank():
                raise ShareDone
        axis, found = self.slabs[0].axis, list[dict[str, Any]]()

        def parts() -> Iterator[np.ndarray]:
            for number, slab in enumerate(self.slabs):
                values, numbers = self._kept(number)
                known = {name: x for name, x in zip(_FOUND, numbers.tolist(), strict=True) if not np.isnan(x)}
                found.append({"axis": "xyz"[axis], "slices": [slab.slices[0], slab.slices[-1]], **known})
                yield values.cpu().numpy()

        values = _collected(joined_slices(self.slabs, parts()), _axis_first(wanted, axis), spread.output)
        weight, share, iterations, rounds = ([each[name] for each in found if name in each] for name in _FOUND)
        result = Result(
            torch.from_numpy(values).movedim(0, axis),
            int(max(iterations, default=0)) or None,
            int(max(rounds)) if rounds else None,
            kept_share=float(np.mean(share)) if share else None,
        )
        record = {"slabs": found, "tv_weight": float(np.median(weight)) if weight else None}
        return result, record | ({"views_in_all": len(self.all_views)} if self.all_views else {})

    def _kept(self, number: int) -> Sequence[Tensor]:
        slab = self.slabs[number]
        # The grid tells it from a slab of another cut, which an earlier run with other free memory may have left.
        return self.keep(
            f"slices {slab.slices[0]} to {slab.slices[-1]}, on {slab.working}", partial(self._made, number)
        )

    def _made(self, number: int) -> list[Tensor]:
        slab, name = self.slabs[number], f"Slab {number + 1} of {len(self.slabs)}"
        log.info("%s.", name)
        settings = replace(self.settings, budget=Budget(), progress=prefixed(self.settings.progress, name))
        total = np.zeros(_axis_first(slab.wanted, slab.axis), np.float32)
        for turn in range(len(self.problems)):
            with quiet(), torch.enable_grad():
                result = self.method.run(self._part(turn, slab), settings)
            total += slab.cropped(result.values.detach().cpu().numpy())
        numbers = result.tv and result.tv.weight, result.kept_share, result.iterations, result.rounds
        return [torch.from_numpy(total), torch.from_numpy(np.array(numbers, float))]

    def _part(self, turn: int, slab: Slab) -> Problem:
        problem = self.problems[turn]()
        if not self.method.fits:
            numbers = np.arange(turn, len(self.all_views or ()), len(self.problems))
            return problem.part(slab.wanted, turn=Turn(self.all_views, numbers) if self.all_views else None)
        whole, values = self._overview
        views = problem.fine.scan.with_rows(rows_that_see(problem.fine.scan.geometry, slab.working))
        views = without_outside(views, values, whole.grid, slab.working)
        return problem.part(slab.wanted, Level(views, slab.working, whole.device, whole=whole))

    @cached_property
    def _overview(self) -> tuple[Level, Tensor]:
        """A coarse fit of the whole, which tells what each slab's rays meet outside it."""
        fine, settings = self.problems[0]().fine, self.settings
        grid = overview_grid([METHODS["tv"]], fine.scan.geometry, fine.grid, settings.room() / 2)
        whole = Level(fine.scan, grid, fine.device)
        own = Settings(fine.device, progress=prefixed(settings.progress, "Overview"))
        return whole, TvFit(whole, own).attenuation()


def _axis_first(grid: Grid, axis: int) -> tuple[int, ...]:
    return grid.shape[axis], *grid.shape[:axis], *grid.shape[axis + 1 :]


def _collected(slices: Iterator[np.ndarray], shape: tuple[int, ...], beside: Path | None) -> np.ndarray:
    if beside is None:
        values, first = np.empty(shape, np.float32), 0
        for some in slices:
            values[first : (first := first + len(some))] = some
        return values
    # The system deletes it once the mapping is gone. Plain writes tell of a full disk, where mapped ones would crash.
    with writing(beside), tempfile.TemporaryFile(dir=nearest_folder(beside)) as file:
        for some in slices:
            file.write(some.data)
        file.flush()
        return np.memmap(file, np.float32, "r+", shape=shape)
