"""Fit a field by sampling it along rays, from one view in each step."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from diffnaf.core.grid import Grid
from diffnaf.core.resolution import match_to_grid
from diffnaf.core.scan import Scan
from diffnaf.inverse.level import Level
from diffnaf.methods.fields.field import Field
from diffnaf.methods.fields.fit import FIRST_FIT, FieldFit
from diffnaf.methods.fields.rays import Rays, rays_through
from diffnaf.runtime.settings import Settings, seeded

_ADAM_BETAS, _PUBLISHED_BETAS = (0.9, 0.99), (0.9, 0.999)
_PUBLISHED_PASSES, _PUBLISHED_ROUND = 3000, 1500
_ROUND_OVER_FIRST_FIT = 1 / 3
_LESS_BLUR = -0.14  # in squared voxels: sampling at points blurs far less than the projector does
_POINTS_PER_BATCH = 2**15


class _Views:
    """A scan, and which of its pixels are worth a ray."""

    def __init__(self, scan: Scan, grid: Grid) -> None:
        pixels = np.arange(scan.weights[0].size)
        lengths = np.stack([rays_through(scan.geometry[[view]], pixels, grid).length for view in range(len(scan))])
        self.scan, self.usable = scan, (lengths.reshape(scan.weights.shape) > 0) & (scan.weights > 0)
        self.views = np.flatnonzero(self.usable.any((1, 2)))


class RayFit(FieldFit):
    def __init__(self, make_field: Callable[[int, bool], Field], level: Level, settings: Settings) -> None:
        scan, grid = match_to_grid(level.scan, level.grid, _LESS_BLUR), level.grid
        with seeded(settings.seed):
            field = make_field(max(grid.shape), settings.published)
        super().__init__(field, level.unit, _PUBLISHED_BETAS if settings.published else _ADAM_BETAS, settings)
        self._grid, self._measured = grid, _Views(scan, grid)
        self.steps = settings.iterations or field.steps or _PUBLISHED_PASSES * len(scan)

    def begin(self, portion: float = 1.0) -> None:
        self._descend(FIRST_FIT, [(1.0, self._measured)], self.steps, portion)

    def refit(self, stage: str, pseudo: Scan | None, portion: float) -> None:
        terms = [(1.0, self._measured)]
        if pseudo is not None:
            terms.append((self._settings.variant.pseudo_weight, _Views(pseudo, self._grid)))
        count = _PUBLISHED_ROUND if self._settings.published else int(np.ceil(_ROUND_OVER_FIRST_FIT * self.steps))
        self._descend(stage, terms, count, portion)

    @torch.no_grad()
    def volume(self) -> Tensor:
        """Each voxel is a line of its own: rays fix only sums, so a field may trade values between a line's samples."""
        axes = ((torch.arange(n, device=self._settings.device) + 0.5) * 2 / n - 1 for n in self._grid.shape)
        values = [self._field(points[:, None]) for points in torch.cartesian_prod(*axes).split(_POINTS_PER_BATCH)]
        return torch.cat(values).view(self._grid.shape) * self._unit

    def _pace(self, step: int, share: float) -> float:
        return (1 if share < 0.5 else 0.1) if self._settings.published else super()._pace(step, share)

    def _backward(self, terms: Sequence[tuple[float, _Views]], stage: str, step: int, share: float) -> None:
        if stage == FIRST_FIT and self._field.adapt(share):
            for moment in self._moments():
                moment.zero_()
        random, device = np.random.default_rng([self._settings.seed, step, *stage.encode()]), self._settings.device
        loss = self._field.penalty(random)
        for weight, views in terms:
            view = int(random.choice(views.views))
            pixels = self._field.choose_pixels(views.usable[view], random)
            rays = rays_through(views.scan.geometry[[view]], pixels, self._grid)
            measured, trust = (
                torch.from_numpy(images[view].ravel()[pixels]).to(device, non_blocking=True)
                for images in (views.scan.line_integrals, views.scan.weights)
            )
            rays = Rays(*(part.to(device, non_blocking=True) for part in vars(rays).values()))
            errors = self._field.errors(rays, measured / (self._unit * self._grid.extent.max()), random)
            loss = loss + weight * (trust * errors).mean()
        loss.backward()
