"""Fit a geometry's free parameters together with the volume."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from diffnaf.calibration.moves import Move
from diffnaf.calibration.observability import shown_part
from diffnaf.calibration.rough_fit import RoughFit
from diffnaf.core.geometry import Floats, Geometry

_FIRST_ITERATIONS, _ITERATIONS = 10, 3
_PROBE_IN_VOXELS = 0.25
_LONGEST_STEP_IN_VOXELS = 1.0
_SETTLED_IN_VOXELS = 0.004
_DAMPING = 0.02
_SMOOTHING_IN_PIXELS = 1.5


class Search:
    """Gauss-Newton steps on a move's [group, parameter] `amounts`. What the views cannot show stays as it is.

    It weighs the misfit as the fit does, so edges count most. They find a large error, even in truncated views.
    """

    # The volume absorbs much of any error, so a plain step falls short.
    stretch, momentum = 1.2, 0.8

    def __init__(self, fit: RoughFit, nominal: Geometry, move: Move, amounts: Floats | None = None) -> None:
        self._fit, self._move, self._voxel = fit, move, fit.level.grid.voxel[0]
        self._shown = shown_part(fit.level, nominal, move) if move.shifts_shadows else np.eye(move.parameters)
        self.amounts = np.zeros((move.groups.max() + 1, move.parameters)) if amounts is None else amounts
        self._velocity, self._steps = np.zeros_like(self.amounts), 0

    def moved(self, geometry: Geometry, change: Floats | float = 0.0) -> Geometry:
        return self._move.apply(geometry, (self.amounts + change)[self._move.groups])

    def step(self, base: Geometry) -> bool:
        """Improve the move of this geometry. Returns whether it has settled."""
        fit, move, shown, count = self._fit, self._move, self._shown, self._move.parameters
        volume = fit.fit(self.moved(base), self._iterations())
        self._steps += 1
        products = np.zeros((len(self.amounts), count, count + 1))
        np.add.at(products, move.groups, self._products(base, volume))
        curvature, gradient = shown @ products[..., :-1] @ shown, shown @ products[..., -1:]
        # It holds back what the views hardly show, such as a source's distance.
        damping = _DAMPING * np.trace(curvature.mean(0)) / count + 1e-30
        step = -np.linalg.solve(curvature + damping * np.eye(count), gradient)[..., 0]
        velocity = self.stretch * step + self.momentum * self._velocity * (self._velocity * step > 0)
        longest = _LONGEST_STEP_IN_VOXELS * self._voxel
        self._velocity = move.restrain(self.amounts + velocity.clip(-longest, longest)) - self.amounts
        self.amounts = self.amounts + self._velocity
        return bool(np.abs(self._velocity).max() < _SETTLED_IN_VOXELS * self._voxel)

    def _iterations(self) -> int:
        return _ITERATIONS if self._steps else _FIRST_ITERATIONS

    def _products(self, base: Geometry, volume: Tensor) -> Floats:
        """[view, parameter, parameter and then the residual]: of the ways in which they change the views."""
        data, probe = self._fit.data, _PROBE_IN_VOXELS * self._voxel
        ways = probe * np.eye(self._move.parameters)
        slopes = torch.stack([self._seen(base, volume, way) - self._seen(base, volume, -way) for way in ways])
        slopes /= 2 * probe
        weighed = torch.stack([data.weigh(slope) for slope in slopes])
        return torch.einsum("pvrc,qvrc->vpq", weighed, torch.cat([slopes, data.residual(volume)[None]])).cpu().numpy()

    def _seen(self, base: Geometry, volume: Tensor, change: Floats) -> Tensor:
        return self._fit.level.projector(self.moved(base, change))(volume)


class SmoothSearch(Search):
    """By the views' coarse features alone, such as their centroids, on which all views of one object agree.

    Edges mislead a search for many parameters: the volume changes its shape to meet them, and the prior takes sides.
    """

    stretch, momentum = 1.0, 0.0

    def _iterations(self) -> int:
        return _ITERATIONS if self._fit.state else _FIRST_ITERATIONS

    def _products(self, base: Geometry, volume: Tensor) -> Floats:
        data, probe, count = self._fit.data, _PROBE_IN_VOXELS * self._voxel / 2, self._move.parameters
        seen = data.model(volume)
        slopes = [(self._seen(base, volume, way) - seen) / probe for way in probe * np.eye(count)]
        # Each view's own scale and level are free, or a source's spectrum and drift would pass for a shift.
        terms = torch.stack([*slopes, seen - data.measured, seen, torch.ones_like(seen)], 1).cpu().numpy()
        terms *= self._fit.level.scan.weights[:, None] > 0
        terms = gaussian_filter(terms, _SMOOTHING_IN_PIXELS, mode="constant", axes=(2, 3))
        wanted, free = np.split(terms.reshape(*terms.shape[:2], -1).astype(float), [count + 1], 1)
        wanted -= wanted @ np.linalg.pinv(free) @ free
        return wanted[:, :count] @ wanted.mT


def search(fit: RoughFit, nominal: Geometry, move: Move, amounts: Floats, rounds: Iterable[int]) -> Floats:
    """Better amounts, from these."""
    searching = Search(fit, nominal, move, amounts)
    for _ in rounds:
        if searching.step(nominal):
            break
    return searching.amounts
