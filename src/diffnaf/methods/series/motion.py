"""The smooth motion that takes one frame's volume to what another frame's views show."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import LinearOperator, cg
from torch import Tensor
from torch.nn.functional import interpolate

from diffnaf.core.geometry import Floats
from diffnaf.core.grid import Grid
from diffnaf.inverse.data_term import DataTerm
from diffnaf.inverse.variation import slopes_of
from diffnaf.inverse.warp import Warp
from diffnaf.methods.series.splines import Splines, bending

_STIFFNESS = 2e-3  # of the usual coefficient's hold on the views
_SEEN = 0.3  # about the share of an edge that one frame's views show
_ROUNDS = (1, 3, 4)  # on the finest of several grids, on those between, and on the coarsest
_CG_ITERATIONS = 4


class MotionFit:
    """By Gauss-Newton steps, from coarse grids to fine. `grids` are of one box, and start with the volume's own.

    The views are matched, and not another frame's volume, whose streaks would stay behind when the object moves.
    """

    def __init__(self, volume: Tensor, grids: Sequence[Grid]) -> None:
        self._splines = [Splines(grid, volume.device) for grid in grids]
        self._volumes = [interpolate(volume[None, None], grid.shape, mode="area")[0, 0] for grid in grids]
        self._shares = [grid.count / grids[0].count for grid in grids]
        curvature = _SEEN * self._splines[0].products(slopes_of(volume))
        self._bending = bending(self._splines[0].shape) * (_STIFFNESS * curvature.diagonal().mean() + 1e-30)
        # What all views together would show is a good guide to what these do.
        self._guide = partial(cho_solve, cho_factor(curvature + self._bending), check_finite=False)

    def warp(self, motion: Floats, level: int = 0) -> Warp:
        return Warp(self._splines[level].field(motion))

    def fitted(self, terms: Sequence[DataTerm]) -> Floats:
        """`terms` hold the other frame's views, for each grid from the finest."""
        motion = np.zeros(self._bending.shape[0])
        for level, data in reversed(list(enumerate(terms))):
            for _ in range(_ROUNDS[2 if level == len(terms) - 1 else min(level, 1)]):
                motion += self.step(data, motion, level)
        return motion

    def step(self, data: DataTerm, motion: Floats, level: int = 0) -> Floats:
        splines, moved = self._splines[level], self.warp(motion, level)(self._volumes[level])
        slopes = slopes_of(moved)

        def pull(views: Tensor, change: Floats) -> Floats:
            by_views = splines.adjoint(slopes * data.model.adjoint(data.weigh(views)))
            return by_views / self._shares[level] + self._bending @ change

        def curvature(change: Floats) -> Floats:
            return pull(data.model((splines.field(change) * slopes).sum(0)), change)

        operator, guide = (LinearOperator(self._bending.shape, each, dtype=float) for each in (curvature, self._guide))
        return cg(operator, -pull(data.residual(moved), motion), maxiter=_CG_ITERATIONS, M=guide)[0]
