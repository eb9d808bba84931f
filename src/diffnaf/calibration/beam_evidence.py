"""What the views tell of a correction to their values.

Each kind of evidence is a misfit that is linear in the views. It is given as [view, kind, term, term] products of the
misfits of the views themselves, and then of each change that might be made to them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter
from torch import Tensor

from diffnaf.calibration.hardening import paths_through
from diffnaf.calibration.inconsistency import Inconsistency
from diffnaf.core.geometry import Floats
from diffnaf.core.resolution import blur_to_grid
from diffnaf.core.scan import Images
from diffnaf.inverse.level import CoarseLevel
from diffnaf.inverse.variation import descend

_TV_WEIGHT, _TV_ITERATIONS, _LONGEST_STEP = 0.005, 20, 5
_THICK = 0.3  # of the long paths; thinner ones depend on the outline's blur
_SMOOTHING_IN_PIXELS = 1.5
# How many independent values each kind is worth.
_CONSISTENCY_WORTH, _EVENNESS_WORTH = (10, 1, 1, 1, 1), 60
_UNEVEN = 0.02  # of the line integrals: by more than this, an object is not of one material


def evidence(level: CoarseLevel, views: Images, changes: Sequence[Images]) -> Floats:
    """The views and their changes are in the pixels of the level's scan."""
    matched = blur_to_grid(replace(level.scan, line_integrals=views), level.grid).line_integrals
    data = level.data.measuring(matched / level.unit)
    fitted = descend(data, _TV_WEIGHT, range(_TV_ITERATIONS), None, _LONGEST_STEP).volume
    beyond = -level.unit * data.residual(fitted).cpu().numpy()
    return np.concatenate([_consistency(level, views, beyond, changes), _evenness(level, views, fitted, changes)], 1)


def weights_of(misfits: Floats) -> Floats:
    """For each kind, given its squared misfit, which is also the best guess of its noise."""
    return np.array([*_CONSISTENCY_WORTH, _EVENNESS_WORTH / (1 + (misfits[-1] / _UNEVEN**2) ** 3)]) / (misfits + 1e-30)


def _consistency(level: CoarseLevel, views: Images, beyond: Images, changes: Sequence[Images]) -> Floats:
    """Views of one object agree in their coarse features, whatever it is made of.

    A view's own level, scale and two shifts are kinds apart, since drift, a source's spectrum and wobble upset them.
    What lies `beyond` a fit's views stands for the views, since a coarser grid could not match their edges.
    """
    inconsistency = Inconsistency(level, views - beyond)
    shadows = inconsistency.smoothed(views).astype(float)
    slopes = [np.diff(shadows, axis=axis, prepend=shadows.take([0], axis)) for axis in (1, 2)]
    modes = np.linalg.qr(np.stack([np.ones_like(shadows), shadows, *slopes], -1).reshape(len(views), -1, 4))[0]
    terms = _stacked([inconsistency.of(term) for term in (beyond, *changes)])
    along = terms @ modes
    own = np.einsum("vpm,vqm->vmpq", along, along)
    return np.concatenate([(terms @ terms.mT - own.sum(1))[:, None], own], 1)


def _evenness(level: CoarseLevel, views: Images, fitted: Tensor, changes: Sequence[Images]) -> Floats:
    """Through one material, line integrals go as the paths. A round object tells no more: its views always agree."""
    paths = paths_through(fitted, level.data)
    thick = gaussian_filter(level.scan.weights * (paths > _THICK * np.percentile(paths, 99)), 1, axes=(1, 2))
    paths, *terms = (
        thick * gaussian_filter(images, _SMOOTHING_IN_PIXELS, axes=(1, 2)) for images in (paths, views, *changes)
    )
    terms[1:] = [change - terms[0] * (change.sum() / (terms[0].sum() or 1)) for change in terms[1:]]
    paths /= np.linalg.norm(paths) or 1
    misfits = _stacked([term - paths * np.vdot(paths, term) for term in terms]) / (np.linalg.norm(terms[0]) or 1)
    return (misfits @ misfits.mT)[:, None]


def _stacked(terms: Sequence[Images]) -> Floats:
    return np.stack([term.reshape(len(term), -1) for term in terms], 1).astype(float)
