"""diff-naf-plus: the TV result, refined as far as withheld views bear that out."""

import logging

import numpy as np
from torch import Tensor

from diffnaf.core.grid import Grid
from diffnaf.core.resolution import match_to_grid
from diffnaf.core.scan import Scan
from diffnaf.diffusion.volume_network import VolumeNetwork
from diffnaf.diffusion.weights import load_weights
from diffnaf.inverse.tv_fit import TvFit, split_views, weight_for_noise
from diffnaf.methods.plus.confirmation import best_multiple, trust_in_views
from diffnaf.methods.plus.refiner import SHIPPED_WEIGHTS, STEPS, RefinerInput, refine
from diffnaf.methods.plus.visibility import worst_tilt
from diffnaf.runtime.settings import Settings

log = logging.getLogger(__name__)

# A change does harm only beyond twice its best share, so there is room for the estimate's own scatter.
_BENEFIT_OF_THE_DOUBT = 1.15
_WEAKEST_START = 0.65  # of the weight for the noise; the refiner has hardly seen weaker ones
# In squared voxels. Training scans come from voxels, and are softer than a sharp scanner's view of a sharp object.
_SIMULATORS_BLUR = 0.05
_WORST_TILT_DEGREES = 50  # an arc of 80 degrees; on less, most of the change lies where no view could judge it
_MOST_NOISE = 0.07  # the most that the network can be told of
_FEW_STEPS = 3  # give most of the gain


def diff_naf_plus(scan: Scan, grid: Grid, settings: Settings) -> Tensor:
    """Refine without some of the views, see how much of that change they confirm, and then refine with them all."""
    network = load_weights(settings.weights or SHIPPED_WEIGHTS, VolumeNetwork)[0].to(settings.device)
    fit = TvFit(scan, grid, settings)
    unit, noise, plain = fit.unit, fit.noise, fit.volume(fit.weight)
    if settings.rounds == 0 or not (fit.rehearsed or (settings.fast and unit)):
        log.info("Nothing is refined: this is the TV result.")
        return unit * plain
    if noise > _MOST_NOISE or worst_tilt(scan.geometry, grid) > _WORST_TILT_DEGREES:
        log.info("The views are too noisy, or span too narrow an angle, for the refiner: this is the TV result.")
        return unit * plain
    data = fit.data.measuring(match_to_grid(scan, grid, _SIMULATORS_BLUR).line_integrals / unit)
    if settings.fast:
        log.info("With `fast`, no withheld views check the refiner's change.")
        problem = RefinerInput(data, plain, noise, fit.weight)
        return unit * refine(network, problem, settings, settings.rounds or _FEW_STEPS, augmentations=1)

    weight, steps = max(fit.weight, _WEAKEST_START * weight_for_noise(noise)), settings.rounds or STEPS
    start, rehearsed = plain, fit.volume(fit.weight, all_views=False)
    rehearsed_start = rehearsed
    if weight != fit.weight:
        start, rehearsed_start = fit.volume(weight), fit.volume(weight, all_views=False)
    del fit  # its solver's memory is needed

    kept, withheld = split_views(len(scan))
    problem = RefinerInput(data[kept], rehearsed_start, noise, weight)
    stage = "Refining without some views"
    change = refine(network, problem, settings, min(steps, _FEW_STEPS), stage, augmentations=1) - rehearsed
    confirmed = _BENEFIT_OF_THE_DOUBT * best_multiple(data[withheld], rehearsed, change)
    trust = trust_in_views(data, plain, noise)
    share = float(np.clip(confirmed, 0, trust))
    del problem, rehearsed, rehearsed_start, change
    log.info("Withheld views confirm %.0f %% of the refiner's change to the TV result, and that is kept.", 100 * share)
    if trust < 1 and settings.rounds is None:  # further steps would sharpen the flaws, and were not rehearsed
        steps = _FEW_STEPS
    if share:
        plain = plain.lerp(refine(network, RefinerInput(data, start, noise, weight), settings, steps), share)
    return unit * plain
