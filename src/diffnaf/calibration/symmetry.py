"""Where the centre of rotation lies on a detector that sees little more than half of the object."""

import numpy as np

from diffnaf.calibration.moves import Move, is_full_turn
from diffnaf.core.field_of_view import field_of_view
from diffnaf.core.geometry import Floats
from diffnaf.core.resolution import upright
from diffnaf.core.scan import Scan
from diffnaf.inverse.truncation import filled, is_truncated

_COLUMNS, _BANDS = 64, 4
_LEAST_OVERLAP = 2  # in columns to each side
_WITHIN_REACH = 0.08  # of the detector's width; a search gets this far by itself
_CLEARLY_SYMMETRIC = 0.5


def starting_amounts(scan: Scan, move: Move) -> Floats:
    """For an `axis_move`. They are 0 unless a full turn is truncated, and symmetric about a far column.

    A search cannot start from the middle there: the less the views overlap, the less they can disagree.
    """
    amounts, views = np.zeros((1, 2)), upright(scan)
    if not is_full_turn(scan.geometry) or not is_truncated(views):
        return amounts
    rows, columns = views.geometry.detector_shape
    binning = max(rows // _BANDS, 1), max(columns // _COLUMNS, 1)
    places, asymmetry = _asymmetry(filled(views.binned(binning)))

    def axis_column(offset: float) -> float:
        geometry = move.apply(scan.geometry, np.tile([offset, 0], (len(scan), 1)))
        geometry = (geometry if views is scan else geometry.transposed()).binned(binning)
        return float(geometry.locate([field_of_view(scan.geometry).centre])[1].mean())

    stated = axis_column(0)
    near = np.abs(places - stated) < _WITHIN_REACH * columns / binning[1]
    if asymmetry.min(initial=1) < _CLEARLY_SYMMETRIC * asymmetry[near].min(initial=1):
        amounts[0, 0] = (places[asymmetry.argmin()] - stated) / (axis_column(1) - stated)
    return amounts


def _asymmetry(images: np.ndarray) -> tuple[Floats, Floats]:
    """Columns, whole and half, and how far the two sides of each differ: 0 if alike, and 1 if no more than any.

    Over a full turn a ray's reverse is measured too, so mirrored columns meet the same values in another order.
    """
    values = np.sort(images, 0).reshape(-1, images.shape[2]).T
    places, found = np.arange(2 * _LEAST_OVERLAP, 2 * (len(values) - _LEAST_OVERLAP) - 1), []
    for twice in places:
        overlap = values[max(twice - len(values) + 1, 0) : twice + 1]
        found.append(np.square(overlap - overlap[::-1]).mean() / (2 * overlap.var(0).mean() + 1e-30) + 1e-3)
    return places / 2, np.where(np.array([values[twice // 2].any() for twice in places], bool), found, 1)
