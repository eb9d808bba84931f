"""Find the air in each view. Its rows run along the source's travel.

Air is a view's lowest values, where they form a level area that reaches a side. Matter that fills the view can pass for
it, and gives itself away by the lengths of the rays through it.
"""

from dataclasses import dataclass

import numpy as np

from diffnaf.core.arrays import deviation, every_nth
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.preparation.rotation_axis import find_axis
from diffnaf.preparation.thumbnails import Mask, areas, beside, contrast, grain_of_air, widened

_LEAST_AIR = 0.015  # of a view
_GROWTH_STEPS = 6
_MOST_VIEWS_POOLED = 24
_MOST_VIEWS_JUDGED = 64
# How far a background must bulge to be matter: of the contrast, if seen in part or whole; and of its own level.
_STEEP, _SHALLOW, _FAINT = 0.05, 0.025, 0.003


@dataclass(frozen=True)
class Air:
    """The line integral that it has in each view, whether it is `seen` there, and in which blocks.

    `behind_matter` says that the level background of all views was shown to be matter.
    """

    levels: Floats
    seen: Mask
    blocks: Mask
    behind_matter: bool


def tolerance(image: np.ndarray) -> float:
    """How far a block of air may lie from its level."""
    return 3 * grain_of_air(image) + 0.005 * contrast(image) + 1e-4


def find_air(blocks: np.ndarray, geometry: Geometry, absolute: bool) -> Air:
    """`absolute` says that air is expected at 0, which gives the thickness of whatever else the background may be."""
    judged = np.arange(len(blocks))[every_nth(len(blocks), _MOST_VIEWS_JUDGED)]
    widths, contrasts = (
        np.interp(np.arange(len(blocks)), judged, [measure(blocks[view]) for view in judged])
        for measure in (tolerance, contrast)
    )
    widths = np.maximum(widths, np.median(widths) / 2)  # a view of a few blocks may seem quiet by chance
    levels = np.array([_lowest_mode(image, width) for image, width in zip(blocks, widths, strict=True)])
    level = areas(np.abs(blocks - levels[:, None, None]) <= widths[:, None, None])
    lit = np.isfinite(blocks)
    background = _Background(blocks, geometry, level, widths, contrasts)
    seen = (level.sum((1, 2)) > _LEAST_AIR * lit.sum((1, 2))) & (background.blocks & beside(lit)).any((1, 2))
    seen &= ~background.is_steep() & ~_thinning(blocks, background.blocks & beside(lit), seen, contrasts)
    if seen.any() and seen.mean() < 0.5:  # so few may be chance, unless the level area itself reaches the side
        alike = ~seen & (levels < np.median(levels[seen]) + widths / 2)
        # Nor is that air which is matter in nearly all views.
        seen &= (level & beside(lit)).any((1, 2)) & (alike.mean() < 0.75)
    pooled = np.flatnonzero(seen)[every_nth(max(seen.sum(), 1), _MOST_VIEWS_POOLED)]
    matter = len(pooled) > 0 and background.is_matter(pooled, float(np.median(levels[pooled])) if absolute else None)
    seen &= not matter
    if seen.any():
        means = np.sum(blocks, (1, 2), where=lit) / np.maximum(lit.sum((1, 2)), 1)
        seen &= ~_face_on(means, levels, seen, geometry)
    return Air(levels, seen, level & seen[:, None, None], matter)


class _Background:
    """In each view, the smooth area that the lowest values belong to, and a quadratic surface through it."""

    def __init__(self, blocks: np.ndarray, geometry: Geometry, seeds: Mask, widths: Floats, contrasts: Floats) -> None:
        self._values, self._geometry, self._widths, self._contrasts = blocks, geometry, widths, contrasts
        count, rows, columns = blocks.shape
        axis = find_axis(geometry[every_nth(count, _MOST_VIEWS_POOLED)])
        middle = (columns - 1) / 2 if axis is None else axis.column.mean()
        y, x = np.indices((rows, columns)).reshape(2, -1)
        self._x, y = 2 * (x - middle) / columns, (2 * y + 1) / rows - 1
        self._basis = np.stack([np.ones_like(y), self._x, self._x**2, y, y**2, self._x * y])
        products = (self._basis[:, None] * self._basis).reshape(36, -1).T
        values, self.blocks = np.nan_to_num(blocks).reshape(count, -1), seeds
        for _ in range(_GROWTH_STEPS):
            chosen = self.blocks.reshape(count, -1).astype(float)
            normal = (chosen @ products).reshape(count, 6, 6) + np.diag([1e-9, *[1e-4] * 5])
            self._terms = np.linalg.solve(normal, ((chosen * values) @ self._basis.T)[..., None])[..., 0]
            self._surface = (self._terms @ self._basis).reshape(blocks.shape)
            close = np.abs(blocks - self._surface) <= widths[:, None, None]
            before, self.blocks = self.blocks, seeds | areas(close & widened(self.blocks, rows // 6, columns // 8))
            if (self.blocks ^ before).mean() < 0.002:
                break

    def is_steep(self) -> Mask:
        """In each view, whether it bulges as the chords of a convex body do, or tilts otherwise than in the rest."""
        bulge = self._terms[:, 2] < 0
        across = self._terms[:, 1:3] @ self._basis[1:3]
        tilt = (self._terms[:, 1] - np.median(self._terms[:, 1]))[:, None] * self._x
        broad = self.blocks.any(1).mean(1) > 0.5
        # A narrow one may only have crept up the foot of the object's outline.
        least = np.maximum(_STEEP * self._contrasts, np.where(broad, 2, 4) * self._widths)
        return (bulge & (self._range(across) > least)) | (broad & (self._range(tilt) > 2 * least))

    def is_matter(self, views: np.ndarray, thickness: float | None) -> bool:
        """Whether these views' gentle shape is that of a wide rod, or else of a pipe or a plate of that thickness."""
        _, tilt, curve, lean, bend, _ = np.median(self._terms[views], axis=0)
        depth = np.median(self._range(self._terms[:, 2:3] * self._basis[2])[views])
        if self._is_curved(views, curve):
            if curve < 0 and depth > _SHALLOW * np.median(self._contrasts[views]):
                return True
            straight = max(abs(tilt), abs(lean), -bend) < 0.3 * abs(curve)
            if thickness is not None and straight and _FAINT * (1 if curve < 0 else 7) < depth / (thickness or -1) < 1:
                return True
        return thickness is not None and thickness > 0.01 and self._is_plate(views)

    def _range(self, values: np.ndarray) -> Floats:
        chosen = self.blocks.reshape(values.shape)
        return (values.max(1, where=chosen, initial=-1e9) - values.min(1, where=chosen, initial=1e9)).clip(min=0)

    def _is_curved(self, views: np.ndarray, curve: float) -> bool:
        """Whether it is so everywhere. Glare also swells towards the object, but from a hollow foot."""
        values = np.where(self.blocks[views], self._values[views], np.nan)
        for step in (max(values.shape[2] // parts, 1) for parts in (8, 20)):
            bends = (values[..., : -2 * step] - 2 * values[..., step:-step] + values[..., 2 * step :]) * np.sign(curve)
            if (bends := bends[np.isfinite(bends)]).size > 0.05 * values.size:
                expected = 2 * abs(curve) * (2 * step / values.shape[2]) ** 2
                return bool(np.median(bends) > max(expected / 2, 2 * bends.std() / np.sqrt(bends.size)))
        return False

    def _is_plate(self, views: np.ndarray) -> bool:
        """The inverse of a plate's thickness along a ray is linear in the ray's direction."""
        rays = self._geometry[views].rays(*np.indices(self._values.shape[1:])[:, ::3, ::3])
        chosen = (self.blocks & (self._surface > 0))[views, ::3, ::3]
        rays, inverse = rays[chosen], 1 / self._surface[views, ::3, ::3][chosen]
        rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
        return len(rays) > 20 and (rays @ np.linalg.lstsq(rays, inverse)[0] - inverse).std() < 0.5 * inverse.std()


def _thinning(blocks: np.ndarray, ends: Mask, seen: Mask, contrasts: Floats) -> Mask:
    """The views whose background, at these `ends` of rows, falls as fast at the detector's edge as further in."""
    count, _, columns = blocks.shape
    rows = np.concatenate([blocks, blocks[..., ::-1]], 1)
    first_lit = np.isfinite(rows).argmax(-1, keepdims=True)
    sides = np.take_along_axis(rows, (first_lit + np.arange(max(columns // 5, 3))).clip(max=columns - 1), -1)
    ends = np.concatenate([ends, ends[..., ::-1]], 1)[..., : columns // 2].any(-1)

    def thins(views: Mask | int) -> bool:
        steps = np.diff(sides[views][ends[views]])
        if len(steps := steps[np.isfinite(steps).all(1)]) < 4:
            return False
        if (first := np.median(steps[:, 0])) < 3 * _STEEP * contrasts[views].mean() / columns:
            return False
        slopes = np.median(steps, axis=0)
        noise = 1.25 * deviation(steps[:, 0] - first) / np.sqrt(len(steps))
        stripes = deviation(np.diff(slopes, 2)) / 6**0.5
        return bool(first > max(0.7 * np.median(slopes), 3 * noise, 3 * stripes))

    thinning = np.array([seen[view] and thins(view) for view in range(count)])
    return thinning | thins(seen & ~thinning)  # one view may have too few rows to tell


def _face_on(means: Floats, levels: Floats, seen: Mask, geometry: Geometry) -> Mask:
    """The views in which a flat face fills the detector. Taken for air, it would leave less matter than others show."""
    rise = geometry.centre @ geometry.row_step.mean(0) / np.square(geometry.row_step).sum(1).mean()
    if np.ptp(rise) > geometry.detector_shape[0] / 2:  # a helix's views see different slices
        return np.zeros_like(seen)
    masses = means - levels
    heavy = np.percentile(masses[seen], 90)
    air = np.median(levels[seen & (masses >= min(heavy / 2, heavy))])
    face_on = (masses < heavy / 2) & (levels - air > (heavy - masses) / 4)
    return face_on | (masses < 0.8 * np.median(means[~seen] - air)) if seen.mean() < 0.8 else face_on


def _lowest_mode(image: np.ndarray, width: float) -> float:
    """By mean shift, from just above the outliers."""
    values = np.sort(image[np.isfinite(image)])
    place, before = int(0.03 * len(values)), -1
    for _ in range(30 if len(values) else 0):
        if place == before:
            break
        place, before = int(np.searchsorted(values, values[place] + np.array([-width, width])).sum()) // 2, place
    return float(values[place]) if len(values) else 0.0
