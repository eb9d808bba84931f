"""What is asked of one reconstruction, checked before any work."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import torch
from numpy.typing import ArrayLike

from diffnaf.core.errors import InputError
from diffnaf.core.field_of_view import choose_grid
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.scan import Correction, Scan, checked_corrections
from diffnaf.core.volume import Volume
from diffnaf.io.priors import GivenPrior, load_prior
from diffnaf.methods.catalogue import METHODS, method_name
from diffnaf.runtime.devices import choose_device, synchronise
from diffnaf.runtime.progress import Budget, Observer, Progress, silent
from diffnaf.runtime.settings import Settings, Variant


@dataclass(frozen=True)
class Job:
    """The options of `diffnaf.reconstruct`, which explains them."""

    method: str | None = None
    size: int | None = None
    voxel: float | None = None
    centre: ArrayLike | None = None
    extent: ArrayLike | None = None
    grid: Grid | None = None
    fast: bool = False
    iterations: int | None = None
    rounds: int | None = None
    seconds: float | None = None
    published: bool = False
    variant: Variant | None = None
    weights: str | PathLike[str] | None = None
    prior: GivenPrior | Volume | str | PathLike[str] | None = None
    tv_weight: float | None = None
    start: GivenPrior | Volume | str | PathLike[str] | None = None
    beam_hardening: float | Literal["auto"] | None = None
    corrections: Collection[Correction] | None = None
    force: bool = False
    device: str | torch.device | None = None
    memory: float | None = None
    seed: int = 0
    checkpoints: str | PathLike[str] | None = None
    progress: Progress = silent
    observer: Observer | None = None

    def __post_init__(self) -> None:
        if self.grid is not None and any(
            part is not None for part in (self.size, self.voxel, self.centre, self.extent)
        ):
            raise InputError("Give either a grid, or its size, voxel, centre and extent.")
        if self.corrections is not None:  # in one order, since checkpoints are keyed on it
            object.__setattr__(self, "corrections", tuple(sorted(checked_corrections(self.corrections))))
        optional = "iterations", "rounds", "seconds", "weights", "prior", "tv_weight", "start"
        given = {name for name in optional if getattr(self, name) is not None}
        given |= {name for name, value in vars(self.variant or Variant()).items() if value != getattr(Variant, name)}
        given |= {"published"} if self.published else set()
        if ignored := given - METHODS[self.name].options:
            takers = ", ".join(name for name, method in METHODS.items() if min(ignored) in method.options)
            raise InputError(f"{self.name} has no use for `{min(ignored)}`. Leave it out, or use one of {takers}.")
        for name in "prior", "start":  # read once for all scans
            if not isinstance(value := getattr(self, name), GivenPrior | None):
                object.__setattr__(self, name, load_prior(value, name))

    @property
    def name(self) -> str:
        return method_name(self.method)

    def corrections_for(self, scan: Scan) -> frozenset[Correction]:
        """A stated `beam_hardening` stands for all cupping, that of scatter too."""
        wanted = scan.corrections if self.corrections is None else frozenset(self.corrections)
        return wanted if self.beam_hardening is None else wanted & {"blur"}

    def needs_box(self, declared: Grid | None) -> bool:
        """Whether the grid depends on the scan's default box."""
        return self.grid is None and declared is None

    def grid_for(self, geometry: Geometry, declared: Grid | None, box: Grid | None) -> Grid:
        return self.grid or choose_grid(geometry, declared, self.size, self.voxel, self.centre, self.extent, box)

    def on(self, grid: Grid) -> Self:
        return replace(self, grid=grid, size=None, voxel=None, centre=None, extent=None)

    def settings(self) -> Settings:
        """Its clock starts now."""
        device = choose_device(self.device)
        return Settings(
            device,
            self.iterations,
            self.rounds,
            Path(self.weights) if self.weights else None,
            self.seed,
            self.fast,
            self.progress,
            published=self.published,
            variant=self.variant or Variant(),
            tv_weight=self.tv_weight,
            start=self.start.where_it_lies if isinstance(self.start, GivenPrior) else None,
            memory=self.memory,
            budget=Budget(self.seconds, self.observer, lambda: synchronise(device)),
        )

    def choices(self) -> dict[str, Any]:
        """Without what hardly changes the volume, and without the weights' path, which does not tell their content."""
        return vars(self) | dict.fromkeys(["weights", "memory", "checkpoints", "progress", "observer"])
