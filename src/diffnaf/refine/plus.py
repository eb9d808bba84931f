"""diff-naf-plus: the TV result, refined as far as withheld views bear that out."""

import logging

import numpy as np
from torch import Tensor

from diffnaf.classical.tv import TvFit, weight_for_noise
from diffnaf.data_term import DataTerm
from diffnaf.diffusion.volume_network import VolumeNetwork
from diffnaf.diffusion.weights import load_weights
from diffnaf.grid import Grid
from diffnaf.noise import noise_in_gradient
from diffnaf.refine.confirmation import best_multiple
from diffnaf.refine.volume_refiner import SHIPPED_WEIGHTS, Problem, refine
from diffnaf.scan import Scan
from diffnaf.settings import Settings

log = logging.getLogger(__name__)

# A change does harm only beyond twice its best share, so there is room for the estimate's own scatter.
_BENEFIT_OF_THE_DOUBT = 1.15
_WEAKEST_START = 0.65  # of the weight for the noise; the refiner has hardly seen weaker ones


def diff_naf_plus(scan: Scan, grid: Grid, settings: Settings) -> Tensor:
    network = load_weights(settings.weights or SHIPPED_WEIGHTS, VolumeNetwork)[0].to(settings.device)
    return refined_as_confirmed(network, scan, TvFit(scan, grid, settings), settings)


def refined_as_confirmed(network: VolumeNetwork, scan: Scan, fit: TvFit, settings: Settings) -> Tensor:
    """Refine without some of the views, see how much of that change they confirm, and then refine with them all."""
    rehearsal, unit = fit.rehearsal, fit.unit
    if rehearsal is None or rehearsal.judge is None or settings.rounds == 0:
        log.info("Nothing is refined: this is the TV result.")
        return fit.volume()
    noise = noise_in_gradient(scan, fit.data) / unit
    weight = max(rehearsal.weight, _WEAKEST_START * weight_for_noise(noise))

    def refined(data: DataTerm, start: Tensor, stage: str, looks: int) -> Tensor:
        problem = Problem(data.in_units_of(unit), start / unit, noise, weight)
        return unit * refine(network, problem, settings, stage, looks=looks)

    plain = rehearsal.volume(rehearsal.weight, "TV without some views")
    start = plain if weight == rehearsal.weight else rehearsal.volume(weight, "TV without some views")
    change = refined(rehearsal.solver.data, start, "Refining without some views", looks=1) - plain
    share = float(np.clip(_BENEFIT_OF_THE_DOUBT * best_multiple(rehearsal.judge, plain, change), 0, 1))
    log.info("Withheld views confirm %.0f %% of the refiner's change to the TV result, and that is kept.", 100 * share)
    if not share:
        return fit.volume()
    start = fit.volume(weight)
    result = refined(fit.data, start, "Refining", looks=2)
    return result if share == 1 else (start if weight == rehearsal.weight else fit.volume()).lerp(result, share)
