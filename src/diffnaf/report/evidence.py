"""What can be known of a volume's truth without having it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter

from diffnaf.calibration.agreement import Agreement, measure_agreement
from diffnaf.calibration.mismatch import unexplained_share
from diffnaf.core.evaluation import rms
from diffnaf.core.resolution import match_to_grid
from diffnaf.core.scan import Images, Scan
from diffnaf.inverse.noise import matched_noise, pixel_noise, trusted
from diffnaf.inverse.problem import WorkingSpace, working_space
from diffnaf.inverse.tv_fit import split_views, tv
from diffnaf.methods.catalogue import METHODS, Method
from diffnaf.projector import Projector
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


def gather(result: np.ndarray, whole: Scan, space: WorkingSpace, method: Method, settings: Settings) -> Evidence:
    """The method made the `result` in `space`, from the `whole` scan."""
    is_tv, for_tv = method is METHODS["tv"], replace(settings, iterations=None)
    space = space if method.fits else working_space(whole, space.wanted, METHODS["tv"], settings)
    scan, grid = space.scan, space.grid
    plain = result if is_tv else space.cropped_array(tv(scan, grid, for_tv))
    evidence = Evidence(plain, unexplained_share(whole, settings.device))
    kept, numbers = split_views(len(scan))
    if len(scan) < _FEWEST_VIEWS or not (scan.weights[kept].any() and trusted(scan)[numbers].any()):
        return evidence

    rehearsed = method.run(scan[kept], grid, replace(settings, budget=Budget(settings.budget.seconds))).detach()
    rehearsed_tv = rehearsed if is_tv else tv(scan[kept], grid, for_tv)
    withheld = match_to_grid(scan[numbers], grid)
    measured, usable = withheld.line_integrals, trusted(withheld)
    predicted, by_tv = (Projector(withheld.geometry, grid)(each).cpu().numpy() for each in (rehearsed, rehearsed_tv))
    errors = (predicted - measured, by_tv - measured, pixel_noise(scan) * matched_noise(scan[numbers], grid))
    some = np.ix_(np.arange(len(numbers)), usable.any((0, 2)), usable.any((0, 1)))
    return replace(
        evidence,
        agreement=measure_agreement(whole, settings),
        withheld=Withheld(
            numbers, (measured * usable)[some], (predicted * usable)[some], *(rms(error[usable]) for error in errors)
        ),
        instability=local_rms(result - space.cropped_array(rehearsed)),
    )
