"""What can be known of a volume's truth without having it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from diffnaf.calibration.agreement import Agreement, measure_agreement
from diffnaf.core.evaluation import rms
from diffnaf.core.scan import Images
from diffnaf.inverse.noise import trusted
from diffnaf.inverse.problem import Problem
from diffnaf.inverse.tv_fit import TvFit
from diffnaf.pipeline.reconstruction import Reconstruction
from diffnaf.runtime.progress import Budget
from diffnaf.runtime.settings import Settings

_FEWEST_VIEWS = 6
_INSTABILITY_BLUR = 1.5  # in voxels


@dataclass(frozen=True)
class Withheld:
    """Views that two fits were made without, and the RMS errors with which those predict them."""

    numbers: np.ndarray
    measured: Images
    predicted: Images
    error: float
    tv_error: float
    noise: float


@dataclass(frozen=True)
class Evidence:
    """Volumes are in 1/mm on the result's grid. With too few views, only the first two are known."""

    plain: np.ndarray
    unexplained: float
    agreement: Agreement | None = None
    withheld: Withheld | None = None
    instability: np.ndarray | None = None


def local_rms(difference: np.ndarray) -> np.ndarray:
    return np.sqrt(gaussian_filter(difference**2, _INSTABILITY_BLUR))


def gather(done: Reconstruction) -> Evidence:
    """Only what the method did not find on its way is fitted here."""
    problem, result, level = done.problem, done.result, done.problem.fine
    settings = replace(done.settings, budget=Budget(done.settings.budget.seconds))
    fit = result.tv or TvFit(level, replace(settings, iterations=None))
    evidence = Evidence(problem.cropped_array(fit.attenuation()), done.unexplained)
    scan, numbers = level.scan, level.withheld
    if len(scan) < _FEWEST_VIEWS or not (scan.weights[level.kept].any() and trusted(scan)[numbers].any()):
        return evidence

    fewer = (result.cross_validated or partial(_without_withheld_views, done, settings))()
    withheld = level.matched()[numbers]  # on their own, they might be given other pixels
    measured, usable, projector = withheld.line_integrals, trusted(withheld), level.data.model[numbers]
    predicted, by_tv = (projector(each).cpu().numpy() for each in (fewer, fit.attenuation(all_views=False)))
    errors = (predicted - measured, by_tv - measured, level.matched_noise()[numbers])
    some = np.ix_(np.arange(len(numbers)), usable.any((0, 2)), usable.any((0, 1)))
    return replace(
        evidence,
        agreement=measure_agreement(problem, settings),
        withheld=Withheld(
            scan.view_numbers[numbers],
            (measured * usable)[some],
            (predicted * usable)[some],
            *(rms(error[usable]) for error in errors),
        ),
        instability=local_rms(done.volume.values - problem.cropped_array(fewer)),
    )


def _without_withheld_views(done: Reconstruction, settings: Settings) -> Tensor:
    """The method's volume on the working grid, at the TV weight that it found before."""
    problem = done.problem.without_withheld_views()
    if not done.method.fits:
        problem = Problem(problem.fine.scan, problem.fine.grid, settings)
    with torch.enable_grad():
        again = replace(settings, tv_weight=done.result.tv.weight if done.result.tv else None)
        return done.method.run(problem, again).values.detach()
