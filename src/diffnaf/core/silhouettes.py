"""Where the views show air, and so where the object cannot be."""

import numpy as np
from scipy.ndimage import uniform_filter

from diffnaf.core.arrays import deviation
from diffnaf.core.geometry import Floats
from diffnaf.core.grid import Grid
from diffnaf.core.scan import Scan

_CLEAR = 5.0  # in deviations of air
_FAINT, _DEEP = 0.05, 0.5  # of the view's large line integrals; air is sought below the first, or within its noise
_LEAST_NOISE = 1e-4  # of those too, for views that have none
_HIGHEST_AIR = 0.01
_BLOCKS_ACROSS = 32
_USABLE = 0.3  # of a cell's pixels


def may_hold_matter(scan: Scan, cells: Grid, points: Floats) -> np.ndarray:
    """For the cell about each of [n, 3] points: false only if the views agree that it is air.

    A view in which a cell lies in a clear shadow says nothing of it. The others are pooled, so that a part which is
    too faint or thin for any one view still shows.
    """
    total, count = np.zeros((2, len(points)))
    geometry = scan.geometry
    spans = np.abs(geometry.unit_steps) @ cells.voxel / geometry.pitch_at(cells.centre)
    for view, span in enumerate(spans):
        scores = _above_air(scan.line_integrals[view], scan.weights[view] > 0, span)
        rows, columns, depth = (part[0] for part in geometry[[view]].locate(points))
        seen = geometry.on_detector(rows, columns) & (depth > 0)
        found = scores[rows[seen].round().astype(int), columns[seen].round().astype(int)]
        telling = found < _CLEAR
        total[seen] += np.where(telling, found, 0)
        count[seen] += telling
    return (count < 2) | (total > _CLEAR * np.sqrt(count))  # one view alone may be faulty


def has_air_at_the_sides(scan: Scan) -> bool:
    """Whether no view's first or last column is in a clear shadow."""
    span = np.divide(scan.geometry.detector_shape, _BLOCKS_ACROSS)
    views = zip(scan.line_integrals, scan.weights > 0, strict=True)
    return all((_above_air(*view, span)[:, [0, -1]] < 2 * _CLEAR).all() for view in views)


def _above_air(image: np.ndarray, usable: np.ndarray, span: Floats) -> np.ndarray:
    """The mean over `span` rows and columns about each pixel, in deviations of air. Infinite where it is unknown."""
    size = np.minimum(np.ceil(span) // 2 * 2 + 1, image.shape).astype(int)
    share = uniform_filter(usable.astype(float), size, mode="constant")
    known = share > _USABLE * share.max()
    means = np.where(known, uniform_filter(image * usable, size, float, "constant") / np.where(known, share, 1), np.inf)
    large = np.percentile(np.abs(image), 99.9)
    faint = np.where(known, means, np.nan)
    # An object that fills the view has steps of its own, which are no noise.
    faint[means > max(_FAINT * large, min(_CLEAR * _noise(faint, size), _DEEP * large))] = np.nan
    if not large or np.isnan(faint).all():
        return np.full(image.shape, np.inf)
    noise = max(_noise(faint, size), _LEAST_NOISE * large)
    # The median is air's unless faint matter covers most of it.
    air = min(np.nanmedian(faint), np.nanpercentile(faint, 2.3) + 3 * noise, _HIGHEST_AIR)
    return (means - air) / noise * np.sqrt(np.where(known, share, 1))


def _noise(means: np.ndarray, size: np.ndarray) -> float:
    """From the steps between means that share no pixel."""
    steps = [(side[apart:] - side[:-apart]).ravel() for side, apart in zip((means, means.T), size, strict=True)]
    return deviation(np.concatenate(steps)) / np.sqrt(2)
