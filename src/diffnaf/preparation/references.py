"""Whether a flat and a dark belong to the views."""

import numpy as np

from diffnaf.core.arrays import deviation
from diffnaf.core.errors import InputError
from diffnaf.preparation.thumbnails import contrast, extremes, small_copy

_LEAST_SHADOW = 0.004  # of the flat


def are_exchanged(readings: np.ndarray, flat: np.ndarray, dark: np.ndarray) -> bool:
    """For a dark that is brighter than the flat. Otherwise all three are inverted, and air reads as the flat does."""
    through = small_copy((readings - dark) / np.where(flat == dark, np.nan, flat - dark))
    low, high = extremes(through, 5)
    if (abs(low) < 0.1) == (abs(high - 1) < 0.1):
        edge = np.concatenate([through[..., 0], through[..., -1]], 1)
        return bool(np.nanmedian(edge) < (low + high) / 2)
    return abs(low) < 0.1


def check_flat_is_empty(signals: np.ndarray, flats: np.ndarray) -> None:
    """Whatever a flat shows is in every view too. An object that was left in it has turned away in the others."""
    with np.errstate(divide="ignore", invalid="ignore"):
        views, beams = (np.log(small_copy(images)) for images in (signals, flats))
        seen, shown = (images[..., :-4] - 2 * images[..., 2:-2] + images[..., 4:] for images in (views, beams))
        marked = (np.abs(shown) > max(2 * deviation(np.diff(beams, 4)), 0.01 * contrast(views))) & np.isfinite(seen)
    if marked.mean() > _LEAST_SHADOW and np.median(seen[marked] / shown[marked]) < 0.65:
        raise InputError(
            "The flat shows a shadow that the views do not have there: the object was in it, or the collimator has "
            "moved since. Give a flat of the empty beam, or leave it out."
        )
