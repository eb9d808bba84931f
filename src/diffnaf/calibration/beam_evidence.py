"""What the views tell of a correction to their values. Each kind of evidence is a misfit that is linear in them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import max_pool3d

from diffnaf.calibration.hardening import occupancy
from diffnaf.calibration.inconsistency import Inconsistency, emptiness
from diffnaf.core.geometry import Floats
from diffnaf.core.resolution import blur_to_grid
from diffnaf.core.scan import Images
from diffnaf.inverse.level import CoarseLevel
from diffnaf.inverse.variation import Iterate, descend

_TV_WEIGHT, _LONGEST_STEP = 0.005, 5
_COLD_ITERATIONS, _WARM_ITERATIONS = 16, 8
_THICK = 0.3  # of the long paths; thinner ones depend on the outline's blur
_SMOOTHING_IN_PIXELS = 1.5
# How many independent values each kind is worth.
_CONSISTENCY_WORTH, _EVENNESS_WORTH = (10, 1, 1, 1, 1), 60
_OUTLINE_ERROR = 0.2  # in voxels; in a thin object, that looks like much cupping
_UNEVEN = 0.02  # of the line integrals: by more than this, an object is not of one material


class Evidence:
    """On the amounts of some changes to the views, in the pixels of the level's scan.

    Views of one object agree in their coarse features, whatever it is made of. Each view's own level, scale and two
    shifts are kinds apart, since drift, a source's spectrum and wobble upset them. The last kind is evenness: through
    one material, line integrals go as the paths. A round object tells no more, since its views always agree.
    """

    def __init__(self, level: CoarseLevel, changes: Sequence[Images]) -> None:
        self._level, self._changes, self._views = level, changes, level.scan.line_integrals
        self._thickness = 1.0  # in voxels, of the last fit
        self._state: Iterate = descend(level.data, _TV_WEIGHT, range(_COLD_ITERATIONS), None, _LONGEST_STEP)
        self._inconsistency = Inconsistency(level, level.unit * level.data.model(self._state.volume).cpu().numpy())
        shadows = self._inconsistency.smoothed(self._views).astype(float)
        slopes = [np.diff(shadows, axis=axis, prepend=shadows.take([0], axis)) for axis in (1, 2)]
        self._modes = np.linalg.qr(_stacked([np.ones_like(shadows), shadows, *slopes]).mT)[0]
        # Without blur among them, consistency would reward any change that sharpens.
        blur = gaussian_filter(self._views, 1, axes=(1, 2)) - self._views
        self._inconsistent_parts = [self._inconsistency.of(change) for change in (*changes, blur)]

    def near(self, amounts: Floats, views: Images) -> Floats:
        """[view, kind, term, term]: products of the misfits of the views, of each change, and of blur.

        They rest on a fit to the `views` that these amounts give, which takes up part of what is still wrong.
        """
        level = self._level
        matched = blur_to_grid(replace(level.scan, line_integrals=views), level.grid).line_integrals
        data = level.data.measuring(matched / level.unit)
        self._state = descend(data, _TV_WEIGHT, range(_WARM_ITERATIONS), self._state, _LONGEST_STEP)
        # Without the haze that a fit leaves in air, whose lack would look like a halo of scatter.
        clear = self._state.volume * (1 - emptiness(self._state.volume, level))
        beyond = -level.unit * data.residual(clear).cpu().numpy()
        products = np.concatenate([self._consistency(beyond), self._evenness(views, clear)], 1)
        from_nothing = np.eye(len(amounts) + 2)
        from_nothing[0, 1:-1] = -amounts
        return from_nothing @ products @ from_nothing.T

    def weights(self, products: Floats, amounts: Floats) -> Floats:
        """For each kind. Its noise is taken to be what these amounts leave of it, and for evenness what any would."""
        misfits, even = products[:-1] @ amounts @ amounts, products[-1]
        uneven = even[0, 0] - even[0, 1] ** 2 / (even[1, 1] or 1)
        variance = uneven / _EVENNESS_WORTH + (_OUTLINE_ERROR / self._thickness) ** 2
        return np.array([*(_CONSISTENCY_WORTH / (misfits + 1e-30)), 1 / variance / (1 + (uneven / _UNEVEN**2) ** 3)])

    def _consistency(self, beyond_the_fit: Images) -> Floats:
        """The fit's own views agree, and have edges that a coarser grid could not match, so they are left out."""
        terms = _stacked([self._inconsistency.of(beyond_the_fit), *self._inconsistent_parts])
        along = terms @ self._modes
        own = np.einsum("vpm,vqm->vmpq", along, along)
        return np.concatenate([(terms @ terms.mT - own.sum(1))[:, None], own], 1)

    def _evenness(self, views: Images, fitted: Tensor) -> Floats:
        matter = occupancy(fitted)
        # Light matter around it, such as a holder, adds to every path and would pass for cupping.
        around = self._level.unit * fitted * (1 - max_pool3d(matter[None], 3, 1, 1)[0])
        paths, light = (self._level.data.model(volume).cpu().numpy() for volume in (matter, around))
        thick = gaussian_filter(self._level.scan.weights * (paths > _THICK * np.percentile(paths, 99)), 1, axes=(1, 2))
        paths, seen, *changes = (
            thick * gaussian_filter(images, _SMOOTHING_IN_PIXELS, axes=(1, 2))
            for images in (paths, views - light, *self._changes, 0 * views)  # blur would pass for cupping
        )
        self._thickness = max(float(np.percentile(paths, 99.9)) / self._level.grid.voxel[0], 1)
        paths /= np.linalg.norm(paths) or 1
        terms = seen, *(change - seen * (change.sum() / (seen.sum() or 1)) for change in changes)
        misfits = _stacked(term - paths * np.vdot(paths, term) for term in terms) / (np.linalg.norm(seen) or 1)
        # Only cupping counts. The rest of the misfit is the outline's, and tells how far cupping can be trusted.
        cupping = (
            misfits @ misfits[:, 1, :, None] / np.linalg.norm(misfits[:, 1], axis=1).clip(min=1e-30)[:, None, None]
        )
        products = cupping @ cupping.mT
        products[:, 0, 0] = np.square(misfits[:, 0]).sum(1)
        return products[:, None]


def _stacked(terms: Iterable[np.ndarray]) -> Floats:
    """[view, term, pixel]"""
    return np.stack([term.reshape(len(term), -1) for term in terms], 1).astype(float)
