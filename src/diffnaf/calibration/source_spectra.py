"""Each source of a stationary scanner has a spectrum of its own, which to first order scales its line integrals."""

import numpy as np
from scipy.ndimage import maximum_filter

from diffnaf.calibration.rough_fit import BETTER, RoughFit
from diffnaf.core.arrays import in_shadow
from diffnaf.inverse.problem import Problem

_SIZE, _ROUNDS = 40, 5
_ITERATIONS = 4
_MARGIN_IN_PIXELS = 7


def source_scales(problem: Problem, is_trusted: bool = False) -> tuple[float, ...]:
    """For each view, what its line integrals read over the usual source's.

    Empty unless that makes a fit cheaper, or the scan `is_trusted` to show the same mass in every view.
    """
    fit, geometry = RoughFit(problem.coarse(_SIZE, all_views=True)), problem.scan.geometry
    if not fit.level.unit:
        return ()
    before, sources = fit.cost(geometry), geometry.sources()
    measured = fit.data.measured.cpu().numpy()
    shadow = maximum_filter(in_shadow(measured), _MARGIN_IN_PIXELS, axes=(1, 2)) & (fit.level.scan.weights > 0)
    scales = np.ones(len(geometry))
    for _ in range(_ROUNDS):
        seen = fit.data.model(fit.fit(geometry, _ITERATIONS)).cpu().numpy()
        # All views of one object agree on its mass, so the volume cannot take up their scales.
        read, mass = (np.bincount(sources, views.sum((1, 2), where=shadow)) for views in (measured, seen))
        scales = np.divide(read, mass, out=np.ones_like(read), where=(read > 0) & (mass > 0))[sources]
        scales /= scales.mean()
        fit.data = fit.data.measuring((measured / scales[:, None, None]).astype(np.float32))
    return tuple(scales.tolist()) if is_trusted or fit.cost(geometry) < BETTER * before else ()
