"""The places where a part differs most from its prior."""

from typing import TypedDict

import numpy as np
from scipy.ndimage import find_objects, gaussian_filter, label, sum_labels

from diffnaf.core.grid import Grid

_SMOOTHING = 0.6  # in voxels
_NOTABLE = 0.15  # of the typical attenuation
_MOST_LISTED = 20


class Deviation(TypedDict):
    """`contrast` is a share of the typical attenuation, below 0 if matter is missing. Sizes are at half of it."""

    centre_mm: list[float]
    extent_mm: list[float]
    volume_mm3: float
    contrast: float


def largest_deviations(difference: np.ndarray, grid: Grid, typical: float) -> list[Deviation]:
    """By the matter that is missing or extra."""
    smooth = gaussian_filter(difference / typical, _SMOOTHING)
    (labels, extra), (missing, count) = (label(sign * smooth > _NOTABLE, np.ones((3, 3, 3))) for sign in (1, -1))
    labels += np.where(missing, missing + extra, 0)
    masses, boxes = np.abs(sum_labels(smooth, labels, np.arange(extra + count) + 1)), find_objects(labels)
    found = []
    for index in np.argsort(-masses)[:_MOST_LISTED]:
        values = difference[boxes[index]] / typical * (labels[boxes[index]] == index + 1)
        values *= (sign := 1 if index < extra else -1)
        contrast = float(np.percentile(values[values > 0], 90)) if (values > 0).any() else 0.0
        voxels = np.argwhere(values >= contrast / 2) + [side.start for side in boxes[index]]
        found.append(
            Deviation(
                centre_mm=(grid.corner + (voxels.mean(0) + 0.5) * grid.voxel).tolist(),
                extent_mm=((np.ptp(voxels, axis=0) + 1) * grid.voxel).tolist(),
                volume_mm3=float(len(voxels) * np.prod(grid.voxel)),
                contrast=sign * contrast,
            )
        )
    return found
