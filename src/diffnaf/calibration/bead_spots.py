"""Round shadows in the views, before it is known which bead casts which."""

import numpy as np
from scipy.ndimage import gaussian_filter, maximum_filter

from diffnaf.core.arrays import block_means, every_nth
from diffnaf.core.geometry import Floats
from diffnaf.core.scan import Images

_RADIUS_PER_SCALE = 1.6  # a ball's shadow responds most to a Gaussian that is so much narrower
_VIEWS_FOR_RADIUS = 4
_SCALES_PER_OCTAVE = 4
_CORNERS = 4
_FAINTEST = 0.25  # of a usual bead's response


def shadow_radius(images: Images, beads: int) -> float:
    """In pixels, from the scale at which the most spots stand out. A holder makes only a few."""
    images = images[every_nth(len(images), _VIEWS_FOR_RADIUS)]
    scales = 2 ** np.arange(0, max(np.log2(max(images.shape[1:]) / 12), 1), 1 / _SCALES_PER_OCTAVE)

    def usual(scale: float) -> float:
        side = min(max(int(scale / 1.5), 1), *images.shape[1:])
        binned = block_means(images, (side, side))
        return sum(_usual(_peaks(image, scale / side)[1], beads) for image in binned)

    return _RADIUS_PER_SCALE * float(max(scales, key=usual))


def spots_in(image: Images, radius: float, beads: int) -> Floats:
    """[spot, row or column], to about half a pixel, with the clearest first."""
    places, responses = _peaks(image, radius / _RADIUS_PER_SCALE)
    return places[responses > _FAINTEST * _usual(responses, beads)][: 2 * beads].astype(float)


def _usual(responses: Floats, beads: int) -> float:
    """Of falling responses. The first few may be a holder's corners, and many beads may be out of sight."""
    rank = max(beads // 3, _CORNERS)
    return float(responses[rank]) if len(responses) > rank else 0.0


def _peaks(image: Images, scale: float) -> tuple[np.ndarray, Floats]:
    """Of the lesser downward curvature, which is 0 along a holder's edges."""
    down, across, mixed = (
        gaussian_filter(image, scale, order, mode="nearest", truncate=5) for order in ((2, 0), (0, 2), (1, 1))
    )
    response = scale**2 * (-(down + across) / 2 - np.hypot((down - across) / 2, mixed))
    is_peak = (response == maximum_filter(response, 2 * round(scale) + 1)) & (response > 0)
    order = np.argsort(-response[is_peak])
    return np.argwhere(is_peak)[order], response[is_peak][order]
