"""What is corrected once all views are read: the beam, spoiled frames, the level of air, uneven gain and weights."""

from dataclasses import replace

import numpy as np

from diffnaf.core.arrays import block_means, deviation, every_nth
from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats
from diffnaf.core.scan import Scan
from diffnaf.preparation.air import Air, find_air, tolerance
from diffnaf.preparation.bad_views import spoiled_views
from diffnaf.preparation.beam import Beam, beam_groups
from diffnaf.preparation.clipping import with_clipped_air
from diffnaf.preparation.conversion import Conversion
from diffnaf.preparation.rings import fixed_pattern
from diffnaf.preparation.rotation_axis import is_horizontal
from diffnaf.preparation.thumbnails import Mask, areas, block_sides, contrast, extremes, grain_of_air, in_pixels
from diffnaf.preparation.weights import statistical_weights

_NOTABLE_DRIFT = 0.005
_FINEST_BLOCKS = 48, 96  # the air beside an object may be narrow
_FEWEST_BLOCKS = 24
_QUIET = 0.025  # of the contrast
_IMPOSSIBLE = 0.1  # of the contrast, below air
_STATE_AIR = "Give a flat, or state what the empty beam reads, as air = ... in a scan.toml."


def corrected(scan: Scan, clipped: Mask, starved: Mask, conversion: Conversion) -> Scan:
    """The scan and its `clipped` and `starved` pixels are as `conversion` left them."""
    if is_horizontal(scan.geometry):
        return _Corrections(scan.transposed(), clipped.mT, starved.mT, conversion).all().transposed()
    return _Corrections(scan, clipped, starved, conversion).all()


class _Corrections:
    """Rows run along the source's travel. It changes the scan's own arrays."""

    def __init__(self, scan: Scan, clipped: Mask, starved: Mask, conversion: Conversion) -> None:
        self._scan, self._clipped, self._starved, self._conversion = scan, clipped, starved, conversion
        self._sides = _quiet_sides(scan[every_nth(len(scan), 5)])
        self._blocks = _thumbnails(scan, self._sides)
        self._contrast = float(np.median([contrast(image) for image in self._blocks[every_nth(len(scan), 9)]]))

    def all(self) -> Scan:
        counted, shaded = self._conversion.values != "line-integral", self._blocks
        if counted and not self._conversion.has_flat:
            shaded = self._remove_beam()
        self._leave_out(spoiled_views(self._blocks, shaded))
        air = self._air()
        if not counted:
            return self._level_line_integrals(air)
        scan = self._level(self._offsets(air))
        pixels = in_pixels(air.blocks, self._sides, scan.weights.shape) if air.seen.any() else None
        if not self._conversion.has_flat and (pattern := fixed_pattern(scan, pixels)) is not None:
            scan = replace(scan, line_integrals=scan.line_integrals - pattern)
            scan = scan.noting(f"Removed uneven gain of {100 * pattern.std():.2g} %, which would have made rings.")
        if self._clipped.any():
            scan = with_clipped_air(scan, self._clipped)
        if pixels is not None:
            scan = self._without_flashes(scan, pixels)
        if self._starved.any():
            percent = 100 * self._starved.mean()
            scan = scan.noting(f"No photon got through {percent:.2g} % of the rays, so the densest parts may read low.")
        return replace(scan, weights=statistical_weights(scan, self._starved))

    def _without_flashes(self, scan: Scan, air: Mask) -> Scan:
        """Nothing is brighter than air but direct hits on the sensor, and text that was burnt in."""
        some = every_nth(len(scan), 5)
        noise = deviation(scan.line_integrals[some][air[some]])
        if not (flashes := scan.line_integrals < -max(6 * noise, _IMPOSSIBLE * self._contrast)).any():
            return scan
        scan = replace(scan, weights=scan.weights * ~flashes)
        return scan.noting(f"Masked {100 * flashes.mean():.2g} % of the pixels, which are brighter than air.")

    def _note(self, note: str) -> None:
        self._scan = self._scan.noting(note)

    def _clipped_blocks(self) -> Mask:
        return (
            block_means(self._clipped, self._sides) > 0.6 if self._clipped.any() else np.zeros(self._blocks.shape, bool)
        )

    def _air(self, some: slice = np.s_[:]) -> Air:
        blocks = np.where(self._clipped_blocks(), np.nan, self._blocks)[some]
        return find_air(blocks, self._scan.geometry[some].binned(self._sides), self._conversion.air_is_known)

    def _remove_beam(self) -> np.ndarray:
        """Returns the thumbnails with what is unlit masked, but the shading still in them."""
        scan, clipped, groups = self._scan, self._clipped_blocks(), beam_groups(self._scan.geometry)
        shape, unlit, deepest = scan.geometry.detector_shape, 0.0, 0.0
        beams = [Beam(self._blocks[views], clipped[views]) for views in groups]
        for views, beam in zip(groups, beams, strict=True):
            if beam.outside.any():
                scan.weights[views] *= ~in_pixels(beam.outside, self._sides, shape)
                self._blocks[views] = np.where(beam.outside, np.nan, self._blocks[views])
                unlit += beam.outside.mean() * len(views) / len(scan)
        shaded = self._blocks.copy()
        if not (self._conversion.air_is_known and self._air(every_nth(len(scan), 24)).behind_matter):
            for views, beam in zip(groups, beams, strict=True):
                if (shading := beam.shading(self._sides, shape)) is not None:
                    scan.line_integrals[views] -= shading
                    scan.weights[views] *= np.exp(-shading.clip(0, 5))
                    self._blocks[views] -= (small := block_means(shading, self._sides))
                    deepest = max(deepest, contrast(small[~beam.outside]))
        if unlit:
            self._note(f"Masked {100 * unlit:.2g} % of the detector, which lies outside the beam.")
        if deepest:
            self._note(f"Evened out the beam, whose air faded by up to {-100 * np.expm1(-deepest):.2g} %.")
        return shaded

    def _leave_out(self, views: Mask) -> None:
        if views.any():
            numbers = ", ".join(map(str, np.flatnonzero(views) + 1))
            self._note(f"Left out view {numbers} of these {len(views)}: blank, very dim, or a copy of the one before.")
            self._scan, self._blocks = self._scan[np.flatnonzero(~views)], self._blocks[~views]
            self._clipped, self._starved = self._clipped[~views], self._starved[~views]

    def _level_line_integrals(self, air: Air) -> Scan:
        """They stay exactly as given, unless their air is clearly not 0."""
        if not air.seen.any():
            return self._scan
        offsets = _interpolated(air.levels, air.seen)
        if np.percentile(np.abs(offsets), 75) < tolerance(self._blocks[air.seen.argmax()]) / 3:
            return self._scan
        scan = replace(self._scan, line_integrals=self._scan.line_integrals - offsets[:, None, None].astype(np.float32))
        return scan.noting(f"Moved each view's air to 0, from {np.median(offsets):.2g} in the usual view.")

    def _offsets(self, air: Air) -> Floats:
        """The line integral that air has in each view. A view without any takes after its neighbours."""
        levels, seen = self._with_clipped_views(air)
        if not seen.any():
            self._require_known_air()
            self._note("Too little air is in sight to follow the source's brightness from view to view.")
            return np.zeros(len(seen))
        if not seen.all() and deviation(np.diff(levels[seen])) > max(0.15 * self._contrast, 0.05):
            raise InputError(
                f"The source's brightness jumps from view to view, and {(~seen).sum()} views show no air to tell it "
                "by. Give a flat for each view, or each view's relative brightness as gain = [...] in a scan.toml."
            )
        return _interpolated(levels, seen)

    def _with_clipped_views(self, air: Air) -> tuple[Floats, Mask]:
        """Clipped air is brighter than it reads, so whatever is darker than that reading is not air."""
        levels, seen, clipped = air.levels.copy(), air.seen.copy(), areas(self._clipped_blocks())
        known, deepest = self._conversion.air_is_known, 0.0
        unclipped = seen & ~clipped.any((1, 2))
        usual = np.median(levels[unclipped]) + 0.02 * self._contrast if unclipped.mean() > 0.5 else -np.inf
        for view in np.flatnonzero(clipped.any((1, 2))):
            ceiling = extremes(self._blocks[view][clipped[view]], 5)[0]
            if seen[view] and levels[view] < max(ceiling + tolerance(self._blocks[view]), usual):
                continue
            if self._conversion.barely_clipped:
                levels[view], seen[view] = ceiling, True
            elif (
                known and ceiling > -_NOTABLE_DRIFT and (not self._conversion.has_flat or ceiling < self._contrast / 2)
            ):
                levels[view], seen[view], deepest = 0, True, max(deepest, ceiling)
            else:
                raise InputError(
                    "The views are overexposed: their air is clipped at the detector's highest reading, which hides "
                    "how bright it is and the object's thin parts. Expose them less, or state what air would have "
                    "read, as air = ... in a scan.toml that gives no flat."
                )
        if deepest > _NOTABLE_DRIFT:
            self._note(
                f"Air is clipped: matter that stops under {-100 * np.expm1(-deepest):.2g} % cannot be seen alone."
            )
        return levels, seen

    def _require_known_air(self) -> None:
        if not self._conversion.air_is_known:
            raise InputError(
                f"No air is in sight: the object fills the views, so they cannot tell how much it absorbs. {_STATE_AIR}"
            )
        coarse = self._blocks[every_nth(len(self._blocks), 9)]
        if (
            lowest := np.median([extremes(image, 3)[0] + tolerance(image) for image in coarse])
        ) < -0.1 * self._contrast:
            raise InputError(
                f"The views are {100 * np.expm1(-lowest):.0f} % brighter than the flat or the stated air, and show no "
                "air of their own. Give a flat of the same exposure."
            )

    def _level(self, offsets: Floats) -> Scan:
        scan, usual = self._scan, float(np.median(offsets))
        # A dim view has fewer photons.
        brightness = np.exp(-(offsets - usual).clip(min=0))[:, None, None].astype(np.float32)
        values = scan.line_integrals - offsets[:, None, None].astype(np.float32)
        scan = replace(scan, line_integrals=values, weights=scan.weights * brightness)
        if not self._conversion.air_is_known:
            scan = scan.noting(f"No flat field: air was estimated to read {self._conversion.air * np.exp(-usual):.5g}.")
            offsets = offsets - usual
        if (drift := np.abs(np.expm1(-offsets)).max()) > _NOTABLE_DRIFT:
            scan = scan.noting(f"Levelled each view by its own air, which was up to {100 * drift:.0f} % off.")
        return scan


def _thumbnails(scan: Scan, sides: tuple[int, int]) -> np.ndarray:
    small = scan.binned(sides)
    return np.where(small.weights > 0, small.line_integrals, np.nan)


def _quiet_sides(scan: Scan) -> tuple[int, int]:
    """Those of the smallest blocks in which noise does not hide the object's edge."""
    (rows, columns), sides = scan.geometry.detector_shape, block_sides(scan.weights, _FINEST_BLOCKS)
    while columns // sides[1] >= 2 * _FEWEST_BLOCKS:
        if np.median([grain_of_air(image) - _QUIET * contrast(image) for image in _thumbnails(scan, sides)]) <= 0:
            break
        sides = sides[0] * (1 + (rows // sides[0] >= _FEWEST_BLOCKS)), 2 * sides[1]
    return sides


def _interpolated(levels: Floats, seen: Mask) -> Floats:
    return np.interp(np.arange(len(seen)), np.flatnonzero(seen), levels[seen])
