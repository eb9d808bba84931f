"""Pixels that do not measure the object. A flaw stays on its pixels, and is a gain or a constant."""

import numpy as np

from diffnaf.core.arrays import deviation, without_specks
from diffnaf.core.geometry import Geometry
from diffnaf.core.scan import Images
from diffnaf.preparation.regions import Regions
from diffnaf.preparation.rotation_axis import centre_of_mass_axis, find_axis, is_horizontal
from diffnaf.preparation.thumbnails import Mask, contrast, extremes, small_copy

FEWEST_VIEWS = 5
_WHOLE_LINE = 0.8
_UNLIT = 0.08  # of a flat's bright part
_WIDEST_CLUSTER = 8  # pixels, or a twelfth of a larger detector
_NEARLY_ALWAYS = 0.85
_HEIGHTS = 6
_DEAD = 4.0  # as a step in the line integrals: 2 % of the neighbours' signal
_UNKNOWN_OFFSET = 0.15  # of the width
_OPAQUE = 50.0


def lit_pixels(flat: Images) -> Mask:
    """Those that a flat, less its dark, shows to be working and clear of gaps and collimators."""
    flat = np.nan_to_num(flat, posinf=0, neginf=0)
    usual = without_specks(flat)
    return (flat > _UNLIT * np.percentile(usual, 95)) & (np.abs(flat - usual) < usual / 2)


def faulty_pixels(geometry: Geometry, readings: np.ndarray, line_integrals: Images, offset_unknown: bool) -> Mask:
    """Specks, clusters and lines that stand out alike in a few views from all round the scan, and cannot be matter.

    The line integrals are NaN where they are already masked.
    """
    if len(readings) < FEWEST_VIEWS:
        return np.zeros(readings.shape[1:], bool)
    if is_horizontal(geometry):
        return faulty_pixels(geometry.transposed(), readings.mT, line_integrals.mT, offset_unknown).T
    return _Search(geometry, readings, line_integrals, offset_unknown).faulty()


class _Search:
    def __init__(self, geometry: Geometry, readings: np.ndarray, line_integrals: Images, offset_unknown: bool) -> None:
        self._readings, self._views, self._axis = readings, line_integrals, find_axis(geometry)
        ordered = np.sort(line_integrals, axis=0)
        self._missing, self._never = np.isnan(ordered[len(readings) // 2]), np.isnan(ordered[0])
        self._usual = np.where(self._missing, np.float32(_OPAQUE), ordered[len(readings) // 2])
        blocks = small_copy(self._usual)
        self._air, self._contrast = extremes(blocks, 2)[0], contrast(small_copy(line_integrals[::4]))
        self._offset_unknown, self._offsets = offset_unknown, [0.0]
        if offset_unknown and self._axis is not None:
            self._offsets.append(centre_of_mass_axis(geometry, line_integrals) - self._axis.column.mean())

    def faulty(self) -> Mask:
        """Narrow flaws are mended first, so that they hide no wider ones."""
        faulty, image = np.zeros_like(self._missing), self._usual
        for widest in 2, max(_WIDEST_CLUSTER, max(image.shape) // 12):
            smooth = without_specks(image, widest)
            excess = np.where(self._missing | (smooth == _OPAQUE), 0, image - smooth)
            threshold = max(8 * deviation(excess[::3]), 0.05 * min(self._contrast, 1), 1e-3)
            if (odd := np.abs(excess) > threshold).any():
                found = self._lines_and_clusters(excess, odd, threshold, widest)
                faulty, image = faulty | found, np.where(found, smooth, image)
        return faulty | self._never | self._stuck()

    def _lines_and_clusters(self, excess: Images, odd: Mask, threshold: float, widest: int) -> Mask:
        usable = ~self._missing
        whole = [odd.sum(k, keepdims=True) > _WHOLE_LINE * usable.sum(k, keepdims=True) for k in (0, 1)]
        columns, rows = (line & usable for line in whole)
        found = self._flaws_among(columns, excess) | self._flaws_among(rows, excess, are_rows=True)
        # A flaw may touch something fainter, so it is looked for at several heights, and on each side of 0.
        rest = np.where(columns | rows, np.float32(0), excess)
        for heights in rest, -rest:
            for least in threshold * 2 ** np.arange(_HEIGHTS, dtype=np.float32):
                found |= self._flaws_among((heights > least) & ~found, excess, longest=max(excess.shape) * widest)
        return found

    def _flaws_among(self, mask: Mask, excess: Images, are_rows: bool = False, longest: float = np.inf) -> Mask:
        found = np.zeros_like(mask)
        if mask.any():
            regions = Regions(mask)
            flawed = self._are_flaws(regions, excess, are_rows) & (regions.sizes <= longest)
            found[regions.pixels] = flawed[regions.numbers]
        return found

    def _are_flaws(self, regions: Regions, excess: Images, are_rows: bool) -> Mask:
        numbers, inner, outer, beyond = regions.rim(~self._missing)
        height = excess[regions.pixels]
        steps = (self._views[:, inner[0], inner[1]] - self._views[:, outer[0], outer[1]]) * np.sign(excess[inner])

        def always(least: np.ndarray) -> Mask:
            return regions.mean(np.where(np.isnan(steps), 1, steps > least).mean(0), numbers) > _NEARLY_ALWAYS

        steady, abrupt = always(0.4 * np.abs(excess[inner])), always(0.6 * regions.mean(np.abs(height))[numbers])
        # What runs off the detector may be a slope or a penumbra, which go on beyond the region.
        slopes = (self._usual[outer] - self._usual[beyond]) * np.sign(excess[inner])
        inland = np.all(
            [(at > 0) & (at < side - 1) | (side < 3) for at, side in zip(regions.pixels, excess.shape, strict=True)], 0
        )
        steady &= (regions.mean(inland) == 1) | (regions.mean(slopes, numbers) < 0.08 * regions.mean(np.abs(height)))
        brighter_than_air = regions.mean(self._usual[regions.pixels] + np.abs(height) / 2) < self._air
        depth = regions.mean(height)
        partly_lit = regions.mean(height < 0.75 * depth[regions.numbers]) > 0.1  # as the rim of opaque matter is
        dead = abrupt & (depth > _DEAD) & ~partly_lit
        return steady & (brighter_than_air | dead | ~self._may_be_matter(regions, excess, are_rows, abrupt))

    def _may_be_matter(self, regions: Regions, excess: Images, are_rows: bool, abrupt: Mask) -> Mask:
        """Matter stays put only on the axis, as a ring about it, or as a sheet in the central plane."""
        if self._axis is None:
            return np.zeros_like(abrupt)
        (rows, columns), width = regions.pixels, excess.shape[1]
        if are_rows:
            return regions.mean(self._axis.sway[rows]) < 1 + regions.sizes / width / 2
        slack, height = 1 + int(0.01 * width * self._offset_unknown), excess[regions.pixels]
        axis, matter = self._axis.column[rows], np.zeros_like(abrupt)
        for offset in self._offsets:
            mirror = np.rint(2 * (axis + offset) - columns).astype(int)[:, None] + np.arange(-slack, slack + 1)
            twins = excess[rows[:, None], mirror.clip(0, width - 1)] / np.where(height == 0, 1, height)[:, None]
            matter |= regions.mean(((twins > 0.4) & (twins < 2.5)).any(1)) > 0.6
            matter |= np.abs(regions.mean(columns - axis - offset)) < self._axis.reach
        # Where the axis may lie elsewhere, a soft outline is enough.
        near = np.abs(regions.mean(columns - axis)) < _UNKNOWN_OFFSET * width * self._offset_unknown
        return matter | (near & ~abrupt)

    def _stuck(self) -> Mask:
        """Regions of one unchanging reading, all round which the readings change by more than rounding hides."""
        constant = (self._readings == self._readings[0]).all(0) & ~self._never
        odd = np.abs(self._usual - without_specks(self._usual)) > 0.05 * self._contrast if constant.any() else constant
        return constant & odd & (without_specks((~constant).view(np.uint8)) > 0) & (self._usual < self._air + _DEAD)
