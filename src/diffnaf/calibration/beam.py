"""Beam hardening, scatter and glare: the correction that the evidence of the views asks for."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter
from scipy.optimize import lsq_linear

from diffnaf.calibration.beam_evidence import Evidence
from diffnaf.core.arrays import in_shadow
from diffnaf.core.geometry import Floats
from diffnaf.core.scan import Correction, Images, Scan
from diffnaf.inverse.level import CoarseLevel
from diffnaf.inverse.physics import Halo, Physics

SIZE = 64
_HALO_WIDTHS = np.array([0.08, 0.22, 0.04])  # of the detector's side
# The amounts: two of hardening, two of scatter, and one of glare. None can be negative.
_KINDS: tuple[Correction, ...] = ("hardening", "hardening", "scatter", "scatter", "scatter")
_LIKELY = np.array([0.4, 0.4, 0.2, 0.2, 0.03])  # the deviation of each about 0
_PROBE = 0.01
_AIR = 0.03  # of the large line integrals
_ROUNDS, _REWEIGHTINGS = 2, 6
_BY_CHANCE = 4.0  # a significance, in squared deviations
_OWN_ERROR = 0.013  # of the views' RMS: what flawless scans seem to need


def beam_physics(level: CoarseLevel, corrections: Collection[Correction], evened: bool = False) -> Physics:
    """Shrunk by its own error, which is to nothing unless the views clearly ask for it.

    Views that were `evened` have each been scaled to agree with the rest, so their sums tell nothing.
    """
    if not (level.unit and level.scan.line_integrals.sum() > 0):
        return Physics()
    family = _Family(level.scan, np.flatnonzero([kind in corrections for kind in _KINDS]), evened)
    views = level.scan.line_integrals
    changes = [(family.views(_PROBE * way) - views) / _PROBE for way in np.eye(len(family.free))]
    flat = np.reshape(changes, (len(changes), -1)).astype(float)
    sizes = flat @ flat.T / np.square(views).sum()
    evidence, best = Evidence(level, changes), np.zeros(len(changes))
    for _ in range(_ROUNDS):
        products = evidence.near(best, family.views(best))
        best = (fitted := _best_amounts(evidence, products.sum(0), family.free))[1:-1]
        if (size := best @ sizes @ best) < _OWN_ERROR**2:
            return Physics()
    without_each_view = np.array(
        [_best_amounts(evidence, products.sum(0) - own, family.free)[1:-1] for own in products]
    )
    jackknife = (len(views) - 1) * np.trace(np.cov(without_each_view.T, bias=True) @ sizes)
    # What no correction explains, such as matter outside the views, may also be what this one explains.
    whole, change = products.sum(0), np.array([0, *best, 0])
    significance = evidence.weights(whole, fitted) @ (whole @ change @ change)
    doubt = (_OWN_ERROR**2 + jackknife) / size + _BY_CHANCE / significance
    return family.physics(best * (1 - doubt**2)) if doubt < 1 else Physics()


class _Family:
    """The physics that the `free` ones among the amounts stand for."""

    def __init__(self, scan: Scan, free: NDArray[np.intp], evened: bool) -> None:
        self._scan, self.free, self._summed = scan, free, (1, 2) if evened else (0, 1, 2)
        sides = np.median(scan.geometry.pitch, 0) * scan.geometry.detector_shape
        self._widths = (_HALO_WIDTHS * max(np.sqrt(sides.prod()), 0.7 * sides.max())).tolist()
        self._air = ~in_shadow(maximum_filter(scan.line_integrals, 3, axes=(1, 2)), _AIR) & (scan.weights > 0)

    def physics(self, amounts: Floats) -> Physics:
        bulk, soft, *shares = (amounts @ np.eye(len(_KINDS))[self.free]).tolist()
        *scatter, glare = (
            (Halo(share, width),) * bool(share) for share, width in zip(shares, self._widths, strict=True)
        )
        halos = Physics(scatter=sum(scatter, ()), glare=glare)
        # Each view was levelled by its air, with the halos that lay there.
        rise = (halos.undone(self._scan).line_integrals - self._scan.line_integrals)[self._air]
        return replace(halos, hardening=(bulk, soft), air=float(rise.mean()) if rise.size else 0.0)

    def views(self, amounts: Floats) -> Images:
        """At the scale that they had, since a change of scale explains nothing."""
        views = self.physics(amounts).undone(self._scan).line_integrals
        before, after = (each.sum(self._summed, keepdims=True) for each in (self._scan.line_integrals, views))
        return views * np.divide(before, after, out=np.ones_like(after), where=after != 0)


def _best_amounts(evidence: Evidence, products: Floats, free: NDArray[np.intp]) -> Floats:
    """Of all the terms, by reweighted least squares: 1 for the views, then the changes, and last a free one."""
    amounts = np.eye(products.shape[1])[0]
    prior = np.diag([0, *_LIKELY[free] ** -2, 0])
    for _ in range(_REWEIGHTINGS):
        values, axes = np.linalg.eigh(prior + np.tensordot(evidence.weights(products, amounts), products, 1))
        root = (axes * np.sqrt(values.clip(min=1e-9))).T
        amounts[1:] = lsq_linear(root[:, 1:], -root[:, 0], ([0] * len(free) + [-np.inf], np.inf), "bvls").x
    return amounts
