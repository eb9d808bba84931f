"""The Diff-NAF loop of Fang et al. (arXiv 2511.14310): fit, refine new views, refit."""

import numpy as np
import torch
from torch import Tensor

from diffnaf.data_term import DataTerm
from diffnaf.fields.fit import FieldFit
from diffnaf.geometry import Geometry
from diffnaf.grid import Grid
from diffnaf.projector import Projector
from diffnaf.refine.apgps import ViewPlanner
from diffnaf.refine.drpr import load_refiner, refine_views
from diffnaf.scan import Scan
from diffnaf.settings import Settings

DEFAULT_ROUNDS = 3
PSEUDO_LABEL_WEIGHT = 1.0


def diff_naf(scan: Scan, grid: Grid, settings: Settings) -> Tensor:
    """A neural attenuation field fitted to the measured views and to refined views between them."""
    refiner, generator = load_refiner(settings.weights, settings.device), torch.Generator().manual_seed(settings.seed)
    fit, planner = FieldFit(scan, grid, settings), ViewPlanner(scan.geometry, grid)
    rounds = DEFAULT_ROUNDS if settings.rounds is None else settings.rounds
    vectors, labels, pseudo = [], [], []
    for number in range(1, rounds + 1):
        stage, volume = f"Round {number} of {rounds}", fit.volume()
        if (chosen := planner.choose(volume)) is not None:
            rendered = Projector(chosen, grid)(volume)
            labels.append(
                refine_views(refiner, rendered, generator, settings.progress, f"{stage}: refining views").cpu()
            )
            vectors.append(chosen.vectors)
            labelled = Scan(Geometry(np.concatenate(vectors), chosen.detector_shape), torch.cat(labels).numpy())
            pseudo = [(PSEUDO_LABEL_WEIGHT, DataTerm(labelled, grid, settings.device))]
        fit.refit(f"{stage}: fitting", pseudo)
    return fit.volume()
