"""The part of some views that no volume explains. It is linear in the views."""

import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import max_pool3d

from diffnaf.core.resolution import blur_to_grid
from diffnaf.core.scan import Images, Scan
from diffnaf.inverse.data_term import DataTerm
from diffnaf.inverse.level import CoarseLevel
from diffnaf.inverse.variation import descend

_SIZE = 32
_BLUR = 0.3  # in squared voxels, so that the coarse grid can hold what the views show
_TV_WEIGHT, _TV_ITERATIONS, _LONGEST_STEP = 0.002, 16, 2.5
_ITERATIONS = 12
# Matter has this share of the typical attenuation, or beside metal, would give this line integral across the grid.
_MATTER, _PLAIN_SHADOW = 0.05, 0.1
_CURVATURE = 0.15  # about the data term's diagonal
_SMOOTHING_IN_PIXELS = 3.0


def emptiness(volume: Tensor, level: CoarseLevel) -> Tensor:
    """1 in air, and 0 in matter and next to it."""
    matter = min(_MATTER, _PLAIN_SHADOW / (level.unit * level.grid.extent.max()))
    return (1 + (max_pool3d(volume[None], 3, 1, 1)[0] / matter) ** 2) ** -2


class Inconsistency:
    """Only coarse features count: few views leave the finer ones free to fit anything."""

    def __init__(self, level: CoarseLevel, shadows: Images) -> None:
        """`shadows` are the object's, in the pixels of the level's scan. Volumes have to be empty where it is."""
        self._scan, self._level = level.scan, CoarseLevel(level.scan, _SIZE, level.device)
        rough = descend(self._term(shadows), _TV_WEIGHT, range(_TV_ITERATIONS), None, _LONGEST_STEP).volume
        self._emptiness = emptiness(rough, self._level)

    def smoothed(self, views: Images) -> Images:
        """As the inconsistent parts are."""
        return self._smoothed(self._term(views).measured)

    def of(self, views: Images) -> Images:
        """What conjugate gradients leave of them."""
        data, scaling = self._term(views), 1 / (_CURVATURE + self._emptiness)
        volume, residual = torch.zeros_like(self._emptiness), data.model.adjoint(data.weigh(data.measured))
        direction, energy = scaling * residual, (scaling * residual**2).sum()
        for _ in range(_ITERATIONS):
            image = data.model.adjoint(data.weigh(data.model(direction))) + self._emptiness * direction
            step = (energy / (direction * image).sum()).nan_to_num(0, 0)
            volume, residual = volume + step * direction, residual - step * image
            energy, before = (scaling * residual**2).sum(), energy
            direction = scaling * residual + (energy / before).nan_to_num(0, 0) * direction
        return self._smoothed(-data.residual(volume))

    def _smoothed(self, views: Tensor) -> Images:
        usable = views.cpu().numpy() * self._level.scan.weights.clip(max=1)
        return gaussian_filter(usable, _SMOOTHING_IN_PIXELS, axes=(1, 2))

    def _term(self, views: Images) -> DataTerm:
        scan = self._level.in_own_pixels(Scan(self._scan.geometry, views, self._scan.weights))
        return self._level.data.measuring(blur_to_grid(scan, self._level.grid, _BLUR).line_integrals / self._level.unit)
