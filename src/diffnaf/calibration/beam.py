"""Beam hardening and scatter: the correction that the evidence of the views asks for."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, maximum_filter
from scipy.optimize import lsq_linear

from diffnaf.calibration.beam_evidence import evidence, weights_of
from diffnaf.core.arrays import in_shadow
from diffnaf.core.geometry import Floats
from diffnaf.core.scan import Correction, Images, Scan
from diffnaf.inverse.level import CoarseLevel
from diffnaf.inverse.physics import Halo, Physics

SIZE = 64
_HALO_WIDTHS = np.array([0.08, 0.22])  # of the detector's side
# The amounts: two of hardening, two of scatter, and the level of air.
_KINDS: tuple[Correction, ...] = ("hardening", "hardening", "scatter", "scatter", "scatter")
_LEAST = np.array([0, 0, 0, 0, -np.inf])
_PROBE = 0.01
_LIKELY = np.array([0.6, 0.6, 0.6, 0.6, 0.01])  # the deviation of each about 0
_AIR = 0.03  # of the large line integrals
_GAUSS_NEWTON_ROUNDS, _REWEIGHTINGS = 2, 6
_OWN_ERROR = 0.013  # of the views' RMS: what flawless scans seem to need


def beam_physics(level: CoarseLevel, corrections: Collection[Correction]) -> Physics:
    """Shrunk by its own error, which is to nothing unless the views clearly ask for it."""
    if not (level.unit and level.scan.line_integrals.sum() > 0):
        return Physics()
    family = _Family(level.scan, np.flatnonzero([kind in corrections for kind in _KINDS]))
    amounts = np.zeros(len(family.free))
    for _ in range(_GAUSS_NEWTON_ROUNDS):
        amounts, doubt = _improved(level, family, amounts)
        if doubt >= 1:
            return Physics()
    return family.physics(amounts * (1 - doubt**2))


class _Family:
    """The physics that the `free` ones among the amounts stand for."""

    def __init__(self, scan: Scan, free: NDArray[np.intp]) -> None:
        self._scan, self.free = scan, free
        sides = np.median(scan.geometry.pitch, 0) * scan.geometry.detector_shape
        self._widths = (_HALO_WIDTHS * max(np.sqrt(sides.prod()), 0.7 * sides.max())).tolist()
        self._air = ~in_shadow(maximum_filter(scan.line_integrals, 3, axes=(1, 2)), _AIR) & (scan.weights > 0)

    def physics(self, amounts: Floats) -> Physics:
        bulk, soft, *shares, air = (amounts @ np.eye(len(_KINDS))[self.free]).tolist()
        halos = tuple(Halo(share, width) for share, width in zip(shares, self._widths, strict=True) if share)
        if halos and self._air.any():  # each view was levelled by its air, with the scatter that lay there
            rise = Physics(scatter=halos).undone(self._scan).line_integrals - self._scan.line_integrals
            air += float(rise[self._air].mean())
        return Physics((bulk, soft), halos, air=air)

    def views(self, amounts: Floats) -> Images:
        """At the scale that they had, since a change of scale explains nothing."""
        views = self.physics(amounts).undone(self._scan).line_integrals
        return views * (self._scan.line_integrals.sum() / views.sum())


def _improved(level: CoarseLevel, family: _Family, amounts: Floats) -> tuple[Floats, float]:
    """Better amounts, and their error's variance over their squared size."""
    views, ways = family.views(amounts), np.eye(len(amounts))
    changes = [(family.views(amounts + _PROBE * way) - views) / _PROBE for way in ways]
    # Blur is fitted too, or any correction that sharpens would be rewarded.
    products = evidence(level, views, [*changes, gaussian_filter(views, 1, axes=(1, 2)) - views])
    from_nothing = np.eye(len(amounts) + 2)
    from_nothing[0, 1:-1] = -amounts
    products = from_nothing @ products @ from_nothing.T

    best = _best_amounts(products.sum(0), family.free)
    without_each_view = np.array([_best_amounts(products.sum(0) - own, family.free) for own in products])
    flat = np.reshape(changes, (len(amounts), -1)).astype(float)
    sizes = flat @ flat.T / np.square(views).sum()
    jackknife = (len(views) - 1) * np.trace(np.cov(without_each_view.T, bias=True) @ sizes)
    beam_physics.debug = (best.round(2), np.sqrt([best @ sizes @ best, jackknife]).round(3))
    return best, float((_OWN_ERROR**2 + jackknife) / (best @ sizes @ best + 1e-30))


def _best_amounts(products: Floats, free: NDArray[np.intp]) -> Floats:
    """By reweighted least squares. The last change is free, for the evenness apart, and is not returned."""
    blur, amounts = products[-1, -1], np.eye(products.shape[1])[0]
    products = np.concatenate([products[:-1], [products[-1] - np.outer(blur, blur) / (blur[-1] or 1)]])
    prior = np.diag([0, *_LIKELY[free] ** -2, 0])
    for _ in range(_REWEIGHTINGS):
        values, axes = np.linalg.eigh(prior + np.tensordot(weights_of(products @ amounts @ amounts), products, 1))
        root = (axes * np.sqrt(values.clip(min=1e-9))).T
        amounts[1:] = lsq_linear(root[:, 1:], -root[:, 0], ([*_LEAST[free], -np.inf], np.inf), "bvls").x
    return amounts[1:-1]
