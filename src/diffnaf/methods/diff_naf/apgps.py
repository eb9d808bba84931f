"""Angle-prior guided projection synthesis: where to put new views.

A new view is a known one turned about the volume's centre, towards a neighbour. On a circle that is a change of
angle; on any other layout it is still a view that the scanner's panel could have taken.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import cosine_similarity

from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import pixels_per_voxel
from diffnaf.projector import Projector

_DIVISOR = 4
_CANDIDATES = 5
_NEIGHBOURS = 6
_UNSCANNED_GAP_OVER_MEDIAN = 3.0
_NARROWEST_GAP_IN_VOXELS = 1.5  # of travel at the volume's edge
_MOST_VIEWS_PER_ROUND = 64


@dataclass(frozen=True)
class Gap:
    """A view [4, 3] about the volume's centre, and the rotation vector that turns it to face as its neighbour does."""

    view: Floats
    turn: Floats

    @property
    def angle(self) -> float:
        return float(np.linalg.norm(self.turn))

    def at(self, fraction: float) -> Floats:
        return Rotation.from_rotvec(fraction * self.turn).apply(self.view)

    def split(self, fraction: float) -> list["Gap"]:
        return [Gap(self.view, fraction * self.turn), Gap(self.at(fraction), (1 - fraction) * self.turn)]


class ViewPlanner:
    """The gaps between known views. New views have the scan's panel, with one pixel for each voxel."""

    def __init__(self, geometry: Geometry, grid: Grid, rule: str = "apgps", seed: int = 0) -> None:
        """The `rule` for a view's place in its gap may also be "midpoints" or "random"."""
        self._rule, self._random = rule, np.random.default_rng(seed)
        pixels = np.ceil(geometry.detector_shape / pixels_per_voxel(geometry, grid).clip(min=1) - 1e-6)
        geometry = geometry.resampled((int(pixels[0]), int(pixels[1])))
        self._grid, self._detector_shape = grid, geometry.detector_shape
        self.gaps = _gaps(geometry.shifted(np.negative(grid.centre)).vectors)

    def geometry(self, gaps: list[Gap], fractions: ArrayLike) -> Geometry:
        views = [gap.at(fraction) for gap, fraction in zip(gaps, np.asarray(fractions), strict=True)]
        return Geometry(views, self._detector_shape).shifted(self._grid.centre)

    def choose(self, volume: Tensor) -> Geometry | None:
        """A new view in each of the widest gaps, which it then splits; None once the views are dense."""
        narrowest = _NARROWEST_GAP_IN_VOXELS / (max(self._grid.shape) / 2)
        self.gaps.sort(key=lambda gap: -round(gap.angle, 6))
        gaps = [gap for gap in self.gaps[:_MOST_VIEWS_PER_ROUND] if gap.angle > narrowest]
        if not gaps:
            return None
        fractions = [self._place(gap, volume) for gap in gaps]
        self.gaps[: len(gaps)] = [half for gap, at in zip(gaps, fractions, strict=True) for half in gap.split(at)]
        return self.geometry(gaps, fractions)

    def _place(self, gap: Gap, volume: Tensor) -> float:
        if self._rule == "apgps":
            return self._least_familiar(gap, volume)
        return 0.5 if self._rule == "midpoints" else self._random.uniform(0.02, 0.98)

    def _least_familiar(self, gap: Gap, volume: Tensor) -> float:
        """The candidate whose image gradient is least like that at the gap's two ends."""
        candidates = 0.5 + np.linspace(-1, 1, _CANDIDATES) / _DIVISOR
        views = Projector(self.geometry([gap] * (_CANDIDATES + 2), [0, 1, *candidates]), self._grid)(volume)
        gradients = torch.cat([views.diff(dim=axis).flatten(1) for axis in (1, 2)], 1)
        similarity = cosine_similarity(gradients[2:, None], gradients[:2], dim=2, eps=1e-20)
        return float(candidates[int((1 - similarity).sum(1).argmax())])


def _gaps(views: Floats) -> list[Gap]:
    """Two sources are neighbours if no third is nearer to both. A circle closes; an arc's unscanned part does not."""
    directions = views[:, 0] / np.linalg.norm(views[:, 0], axis=1, keepdims=True).clip(min=1e-30)
    distinct = np.sort(np.unique(directions.round(6) + 0.0, axis=0, return_index=True)[1])
    views, directions = views[distinct], directions[distinct]
    if len(views) < 2:
        return []
    nearest = KDTree(directions).query(directions, min(_NEIGHBOURS + 1, len(views)))[1]
    gaps = []
    for one, other in sorted({(min(row[0], near), max(row[0], near)) for row in nearest for near in row[1:]}):
        cosine, normal = directions[one] @ directions[other], np.cross(directions[one], directions[other])
        sine = np.linalg.norm(normal)
        if (
            sine > 1e-6
            and np.minimum(directions @ directions[one], directions @ directions[other]).max() < cosine + 1e-9
        ):
            gaps.append(Gap(views[one], normal / sine * np.arctan2(sine, cosine)))
    widest = _UNSCANNED_GAP_OVER_MEDIAN * np.median([gap.angle for gap in gaps]) if gaps else 0
    return [gap for gap in gaps if gap.angle < widest]
