"""The beam's outline and shading, told from the views where there is no flat. Rows run along the source's travel.

A beam's cross-section is convex, and it fades outwards, so that its logarithm is convex too. An object's shadow is a
bump upon that.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_propagation, distance_transform_edt, label, median_filter
from scipy.spatial import ConvexHull

from diffnaf.core.arrays import every_nth
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.scan import Images
from diffnaf.preparation.thumbnails import Mask, areas, beside, contrast, extremes, grain, grain_of_air, widened

_MOST_VIEWS = 24
_HALF_LIT, _BLACK = 0.7, 2.3  # as line integrals
_PENUMBRA = 0.06  # of the detector
_LEAST_AIR = 0.05  # of the lit blocks
_ENOUGH_BLOCKS = 1000
_BORDERED = 0.25
_ROOM = 0.05  # of the width
_DEGREES = np.arange(9)


def beam_groups(geometry: Geometry) -> list[NDArray[np.intp]]:
    """The views whose source stands alike before its panel, to within a hundredth of the distance."""
    towards = (geometry.source - geometry.centre) / geometry.detector_distance[:, None]
    places = np.stack([(towards * steps).sum(1) for steps in (geometry.column_step, geometry.row_step)], 1)
    places, groups, left = places / geometry.pitch[:, ::-1], [], np.arange(len(geometry))
    while len(left):
        alike = np.abs(places[left] - places[left[0]]).max(1) < 0.01
        groups.append(left[alike])
        left = left[~alike]
    return groups


class Beam:
    """Of one group's thumbnails. `outside` is its blocks that are not fully lit."""

    def __init__(self, blocks: np.ndarray, clipped: Mask) -> None:
        some = every_nth(len(blocks), _MOST_VIEWS)
        self._views = np.stack([image - extremes(image, 5)[0] for image in blocks[some]])
        self._clipped = clipped[some].mean(0) > 0.25
        self._ordered = np.sort(self._views, axis=0)
        self._usual = self._ordered[(len(self._views) - 1) // 2]
        self.outside = self._with_penumbra(self._unlit())

    def shading(self, sides: tuple[int, int], shape: tuple[int, int]) -> Images | None:
        """What the beam adds to the line integrals of an image of that shape, if that stands out from the noise."""
        lit = np.isfinite(self._usual) & ~self.outside
        if lit.sum() < 16:
            return None
        image = np.where(lit, self._usual, np.nan)
        noise, slight = grain_of_air(image), 0.005 * contrast(image) + 1e-4
        floor = _convex_floor(np.where(lit, median_filter(np.where(lit, image, np.inf), 3, mode="nearest"), np.inf))
        air = areas(image - floor < 3 * noise + slight)
        # The floor also touches matter where that thins out, but only in narrow bands.
        room = distance_transform_edt(air | ~lit) if (lit & ~air).any() else np.where(air, np.inf, 0)
        broad = binary_propagation(air & (room > max(_ROOM * air.shape[1], 3)), mask=air)
        air = broad & binary_propagation(air & beside(lit), mask=air) & (room > 1.5) & ~self._clipped
        if air.sum() < _LEAST_AIR * lit.sum():
            return None
        if contrast(floor[air]) < 2 * noise + slight:
            return None
        surface = _Surface(image, air, noise + slight / 3)
        # The fit must not swell into a weak object, nor run away where no air holds it.
        low, high = extremes(image[air])
        lift = float(np.median((image - floor)[air])) + noise
        most = np.minimum(np.where(lit, floor + lift, np.inf), high + (high - low) / 2)
        capped = _Surface(surface.at((1, 1), image.shape).clip(2 * low - high, most), lit, slight / 3)
        shading = capped.at(sides, shape)
        return (shading - low).astype(np.float32)

    def _unlit(self) -> Mask:
        """Shadows outside the hull of all that is bright or moves, unless they behave as matter."""
        count = len(self._views)
        least, most = np.exp(-self._ordered[count // 10].clip(-1)), np.exp(-self._ordered[-1 - count // 10].clip(-1))
        lit = areas((least > np.exp(-_HALF_LIT)) | (least - most > 0.1))
        unlit = np.zeros_like(lit)
        if not lit.any() or lit[[0, 0, -1, -1], [0, -1, 0, -1]].all():
            return unlit
        inside = _convex_hull(lit)
        shadows, count = label(~inside & np.isfinite(self._usual))
        for number in range(1, count + 1):
            shadow = shadows == number
            unlit |= shadow & self._is_unlit(shadow, inside)
        return unlit

    def _is_unlit(self, shadow: Mask, inside: Mask) -> bool:
        """Outside the beam it is evenly dark, right up to the edge, and stays so. The beam is aimed at the middle."""
        rows, columns = shadow.shape
        depth, away = np.median(self._usual[shadow]), _distances(inside)
        rim = shadow & (away > _PENUMBRA) & (away < _PENUMBRA + 0.04)
        if shadow[rows // 2, columns // 2] or depth < _HALF_LIT:
            return False
        if rim.any() and np.median(self._usual[rim]) < 0.75 * depth:
            return False
        noise = grain(self._usual, shadow) * np.sqrt(len(self._views))
        if _is_domed(self._usual[shadow.all(1)], depth, noise):
            return False
        # The shadow of a round thing bulges into the hull, so that little of its edge has the beam beside it.
        if (self._usual[inside & widened(shadow, 2, 2)] < _HALF_LIT).mean() < _BORDERED:
            return False
        if len(self._views) < 3:  # with no movement to go by, it must be black and level
            level = np.ptp(extremes(self._usual[shadow & ~widened(inside)], 25)) < 0.04 * depth + 2 * noise
            return bool(depth > _BLACK and level)
        return bool(np.nanmedian(np.abs(self._views - self._usual)[:, shadow]) < 0.05 * depth + noise)

    def _with_penumbra(self, unlit: Mask) -> Mask:
        """Widened for as long as the air brightens much faster than it does further in."""
        if not unlit.any():
            return unlit
        away, step = _distances(unlit), 1 / min(side for side in unlit.shape if side > 2)
        rings = (np.isfinite(self._usual) & (np.ceil(away / step - 1e-6) == k) for k in range(1, 12))
        profile = [np.percentile(self._usual[ring], 25) for ring in rings if ring.any()]
        falls = -np.diff(profile)
        steep = falls > 3 * abs(np.median(falls)) + 0.005 if len(falls) else falls
        return away <= step * (1.01 + np.cumprod(steep).sum())


class _Surface:
    """A polynomial through some blocks of an image, whose higher terms are held back. Outliers lose their say."""

    def __init__(self, image: np.ndarray, chosen: Mask, noise: float) -> None:
        self._shape = image.shape
        down, across = self._factors((1, 1), image.shape)
        rows, columns = np.random.default_rng(0).permutation(np.argwhere(chosen))[:_ENOUGH_BLOCKS].T
        basis = (down[rows, :, None] * across[columns, None]).reshape(len(rows), -1)
        degrees = np.add.outer(_DEGREES, _DEGREES).ravel()
        spread = np.where(degrees <= 2, 10, 0.35 ** (degrees - 2.0)) * (contrast(image[chosen]) + noise)
        spread[0], values, weights = 1e3, image[rows, columns], np.ones(len(rows))
        for _ in range(3):
            normal = (basis.T * weights) @ basis + np.diag((noise / spread) ** 2 * np.sqrt(len(rows)))
            self._terms = np.linalg.solve(normal, basis.T @ (weights * values))
            weights = 1 / (1 + ((basis @ self._terms - values) / (2 * noise)) ** 2)

    def at(self, sides: tuple[int, int], shape: tuple[int, ...]) -> Floats:
        """In the pixels of an image whose blocks have these sides."""
        down, across = self._factors(sides, shape)
        return down @ self._terms.reshape(len(_DEGREES), -1) @ across.T

    def _factors(self, sides: tuple[int, int], shape: tuple[int, ...]) -> list[Floats]:
        places = (
            2 * (np.arange(count)[:, None] + 0.5) / (side * blocks) - 1
            for count, side, blocks in zip(shape, sides, self._shape, strict=True)
        )
        return [x**_DEGREES for x in places]


def _is_domed(rows: np.ndarray, depth: float, noise: float) -> bool:
    """Whether whole rows thin out at both ends, as the shadow of a wide base does."""
    if not len(rows):
        return False
    parts = [part.mean() for part in np.array_split(rows, 10, axis=1) if part.size]
    return bool(min(parts[1] - parts[0], parts[-2] - parts[-1]) > 0.004 * depth + 10 * noise / np.sqrt(rows.size))


def _distances(mask: Mask) -> Floats:
    """From the mask, as a share of the detector's sides."""
    return distance_transform_edt(~mask, 1 / np.array(mask.shape))


def _convex_hull(mask: Mask) -> Mask:
    corners = np.argwhere(mask & widened(~np.pad(mask, 1))[1:-1, 1:-1])[:, None] + [[-0.1, 0], [0.1, 0], [0, 0.1]]
    sides = ConvexHull(corners.reshape(-1, 2)).equations
    return (np.moveaxis(np.indices(mask.shape), 0, -1) @ sides[:, :2].T + sides[:, 2] < 1e-6).all(-1)


def _convex_floor(image: np.ndarray) -> Floats:
    """The highest convex surface that lies beneath an image's finite values."""
    if len(image) == 1:
        return _convex_floor(image.repeat(2, 0))[:1]
    places = np.moveaxis(np.indices(image.shape), 0, -1)
    points = np.concatenate([places, image[..., None]], -1)[np.isfinite(image)]
    if not len(points):
        return np.full(image.shape, -np.inf)
    # Raised copies of a corner make a body even of level values.
    above = points[0] + np.array([[0.1, 0, 1e3], [0, 0.1, 1e3], [0, 0, 1e3]])
    faces = ConvexHull(np.concatenate([points, above, np.add(points[:1], (0.01, 0, 0))]), qhull_options="Q12").equations
    faces = np.unique(faces[faces[:, 2] < -0.1], axis=0)
    return ((places @ faces[:, :2].T + faces[:, 3]) / -faces[:, 2]).max(-1)
