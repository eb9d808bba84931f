"""Readings at the detector's ceiling. A few are masked. Where air is clipped, they show that little is in the way."""

from dataclasses import replace

import numpy as np

from diffnaf.core.arrays import block_means, deviation, every_nth
from diffnaf.core.scan import Scan
from diffnaf.preparation.thumbnails import Mask, some_rows, widened

CLIPPED_AIR = 0.05  # of a view
_NEGLIGIBLE = 0.02  # of the object's contrast
_CROWDED = 1.5


def ceiling_of(images: np.ndarray, declared: float | None) -> float:
    """Where pixels saturate: at a full number of bits, or a reading that noisy images often reach but never pass."""
    top = float(np.max(images, where=np.isfinite(images), initial=0))
    integers = images.dtype.kind in "ui"
    if declared or (integers and top >= 255 and (int(top) + 1).bit_count() == 1):
        return declared or top
    some = some_rows(images)
    if is_overexposed(some >= np.float32(top)):
        below = np.where(some < np.float32(top), some, np.nan)
        # Noise grows with each order of differences by a known factor, and an object's shape dies away.
        second, fourth = deviation(np.diff(below, 2)) / 6**0.5, deviation(np.diff(below, 4)) / 70**0.5
        if fourth > max(0.7 * second, integers):
            return top
    return np.iinfo(images.dtype).max if integers else np.inf


def is_overexposed(clipped: Mask) -> bool:
    """Whether whole areas are clipped, and not only points and lines."""
    if clipped.mean() <= CLIPPED_AIR:
        return False
    sides = min(clipped.shape[-2], 3), min(clipped.shape[-1], 3)
    return bool((block_means(clipped, sides) > 0.7).mean() > CLIPPED_AIR)


def is_barely_clipped(images: np.ndarray, ceiling: float) -> bool:
    """Whether air lies just above the ceiling, judged by how many readings lie at each depth beneath it.

    If it does, the tail of its noise and the foot of the object's outline crowd under the ceiling. Beneath a sharp and
    round outline the count instead grows in proportion to the depth below air. Deeper clipping cuts off both signs.
    """
    some = some_rows(images)
    if not (depths := ceiling - some[(some < ceiling) & (some > 0)]).size:
        return True
    step = _NEGLIGIBLE * np.percentile(depths, 90)
    if images.dtype.kind in "ui":
        step, depths = np.ceil(step), depths - 0.5
    counts = np.histogram(depths, step * np.arange(13))[0]
    if counts[0] > _CROWDED * (counts[1:3].mean() + np.sqrt(counts[0])) or _starts_at_0(counts, 0):
        return True
    # Where pixels are coarse, the foot is broad, and the rise shows only beyond it.
    logarithms = -np.log1p(-depths / ceiling)
    counts = np.histogram(logarithms, 12, (0, 0.6 * np.percentile(logarithms, 90)))[0]
    return bool(counts[0] > _CROWDED * counts[:6].min() and _starts_at_0(counts, 4))


def _starts_at_0(counts: np.ndarray, skipped: int) -> bool:
    slope, start = np.polyfit(np.arange(skipped, len(counts)) + 0.5, counts[skipped:], 1)
    return bool(start <= slope / 2)


def with_clipped_air(scan: Scan, clipped: Mask) -> Scan:
    """Clipped pixels become air. Those next to the object may hide its thin edge, and are masked."""
    values, weights = np.where(clipped, scan.line_integrals.clip(max=0), scan.line_integrals), scan.weights.copy()
    negligible = _NEGLIGIBLE * np.percentile(scan.line_integrals[every_nth(len(scan), 9)], 99.5)
    for view in np.flatnonzero(clipped.any((1, 2))):
        image, hidden = scan.line_integrals[view], clipped[view]
        if (depth := np.median(image[hidden])) > negligible and (shadow := ~hidden & (image > depth)).any():
            inside = ~widened(~shadow)
            ring = inside & widened(~inside)
            rise = np.median(image[ring if ring.any() else shadow]) - depth
            reach = int(min(1 + 1.5 * depth / rise, max(image.shape)))
            weights[view, hidden & widened(shadow, reach, reach)] = 0
    return replace(scan, line_integrals=values, weights=weights)
