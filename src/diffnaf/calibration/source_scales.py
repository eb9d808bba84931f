"""Each source of a stationary scanner has a spectrum of its own, which to first order scales its line integrals."""

import numpy as np
from scipy.ndimage import gaussian_filter

from diffnaf.calibration.rough_fit import BETTER, RoughFit
from diffnaf.inverse.problem import Problem

_SIZE, _ROUNDS = 40, 5
_ITERATIONS = 4
_SMOOTHING_IN_PIXELS = 2.0


def source_scales(problem: Problem) -> tuple[float, ...]:
    """For each view, what its line integrals read over the usual source's. Empty, unless that makes a fit cheaper."""
    fit, geometry = RoughFit(problem.coarse(_SIZE, all_views=True)), problem.scan.geometry
    if not fit.level.unit:
        return ()
    before, sources = fit.cost(geometry), geometry.sources()
    measured, usable = fit.data.measured.cpu().numpy(), fit.level.scan.weights > 0
    scales = np.ones(len(geometry))
    for _ in range(_ROUNDS):
        seen = fit.data.model(fit.fit(geometry, _ITERATIONS)).cpu().numpy()
        # The views' coarse features agree whatever the volume, so it cannot take up their scales.
        seen, read = (gaussian_filter(views * usable, _SMOOTHING_IN_PIXELS, axes=(1, 2)) for views in (seen, measured))
        sums = [np.bincount(sources, (seen * views).sum((1, 2))) for views in (read, seen)]
        scales = np.divide(*sums, out=np.ones_like(sums[0]), where=sums[0] > 0)[sources]
        scales /= scales.mean()
        fit.data = fit.data.measuring((measured / scales[:, None, None]).astype(np.float32))
    return tuple(scales.tolist()) if fit.cost(geometry) < BETTER * before else ()
