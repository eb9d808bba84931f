"""The Diff-NAF loop of Fang et al. (arXiv 2511.14310), on any field: fit, refine new views, refit."""

import numpy as np
import torch

from diffnaf.core.geometry import Geometry
from diffnaf.core.scan import Scan
from diffnaf.inverse.problem import Problem
from diffnaf.methods.diff_naf.apgps import ViewPlanner
from diffnaf.methods.diff_naf.drpr import load_refiner, refine_views
from diffnaf.methods.fields.fit import MakeFit
from diffnaf.methods.result import Result
from diffnaf.projector import Projector
from diffnaf.runtime.settings import Settings

DEFAULT_ROUNDS = 3
_FIRST_FITS_PORTION = 0.4  # of a budget of seconds


def fitted_with_drpr(make_fit: MakeFit, problem: Problem, settings: Settings) -> Result:
    """A field fitted to the measured views and to refined views between them."""
    refiner, generator = load_refiner(settings.weights, settings.device), torch.Generator().manual_seed(settings.seed)
    rounds, variant = DEFAULT_ROUNDS if settings.rounds is None else settings.rounds, settings.variant
    fit, grid = make_fit(problem.fine, settings), problem.fine.grid
    planner = ViewPlanner(problem.fine.scan.geometry, grid, variant.new_views, settings.seed)
    fit.begin(_FIRST_FITS_PORTION if rounds else 1)
    vectors, labels, pseudo = [], [], None
    for number in range(1, rounds + 1):
        stage, volume = f"Round {number} of {rounds}", fit.volume()
        if variant.labels != "none" and (chosen := planner.choose(volume)) is not None:
            rendered = refined = Projector(chosen, grid)(volume)
            if variant.labels == "refined":
                refined = refine_views(refiner, rendered, generator, settings.progress, f"{stage}: refining views")
                settings.budget.show_views(chosen, rendered, refined)
            labels.append(refined.cpu())
            vectors.append(chosen.vectors)
            pseudo = Scan(Geometry(np.concatenate(vectors), chosen.detector_shape), torch.cat(labels).numpy())
        fit.refit(f"{stage}: fitting", pseudo, 1 / (rounds - number + 1))
    return fit.result(rounds)
