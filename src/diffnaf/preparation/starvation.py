"""Rays that no photon got through. They are not dead pixels: they show that the matter stops at least so much."""

import numpy as np

from diffnaf.core.scan import Images
from diffnaf.preparation.regions import Regions
from diffnaf.preparation.thumbnails import Mask

_FAINT = 30  # times the least signal that can be told from none
_FADING = 0.3  # the mean rise of the line integrals, over the last pixel before the region


def raise_starved(signal: Images, working: Mask, integers: bool) -> Mask | None:
    """Give starved pixels the least signal that can be told from none, and return them. Others without any become NaN.

    A shadow fades towards its starved core, while dead pixels and lost parts of a frame begin at once.
    """
    empty = signal <= 0
    if not (suspects := empty & working).any():
        signal[empty] = np.nan
        return None
    regions, usable = Regions(suspects), working & (signal > 0)
    numbers, _, outer, beyond = regions.rim(usable)
    fading = np.log(signal[beyond] / signal[outer])
    # Noise about a dark level leaves values below 0, and their median size tells how much can hide in it.
    hidden = max(0.5 * integers, -1.5 * float(np.median(signal[regions.pixels])))
    floor = hidden or float(signal[outer].min(initial=np.inf)) / 2
    among_noise = regions.mean(signal[outer] < _FAINT * hidden, numbers) > 0.25
    starved = np.zeros_like(empty)
    starved[regions.pixels] = (among_noise | (regions.mean(fading, numbers) > _FADING))[regions.numbers]
    if not starved.any():
        signal[empty] = np.nan
        return None
    np.maximum(signal, floor, out=signal)
    signal[empty & ~starved] = np.nan
    return starved
