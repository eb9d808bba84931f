"""Recognise an object again after it was converted, rescaled, padded, resampled, flipped or laid on its side."""

import base64
from itertools import permutations, product

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial.distance import cdist

from diffnaf.core.arrays import volume_means

_SIDE = 12
_REACH = 2.0  # in deviations of the mass along each axis
_SAME = 0.995


def thumbnail(values: np.ndarray) -> str:
    """A volume in 12³ bytes, as text, about its centre of mass and scaled to its spread."""
    small = volume_means(values, [max(side // 96, 1) for side in values.shape])
    mass = (small - max(small.min(), -1000)).clip(min=0).astype(float)  # below -1000 HU there is only padding
    mass += 1e-30
    places, blur = [], []
    for axis, side in enumerate(mass.shape):
        profile = np.moveaxis(mass, axis, 0).sum((1, 2))
        middle = np.average(np.arange(side), weights=profile)
        spread = np.sqrt(np.average((np.arange(side) - middle) ** 2, weights=profile))
        places.append(middle + spread * np.linspace(-_REACH, _REACH, _SIDE))
        blur.append(spread * _REACH / _SIDE)
    margin = int(3 * max(blur)) + 1
    smooth = gaussian_filter(np.pad(mass, margin), blur, mode="constant")
    sampled = map_coordinates(smooth, np.array(np.meshgrid(*places, indexing="ij")) + margin, order=1)
    return base64.b64encode(np.round(255 * sampled / sampled.max()).astype(np.uint8).tobytes()).decode()


def likeness(one: str, other: str) -> float:
    """The thumbnails' best correlation, over the 48 ways to lay a box."""
    first, second = (np.frombuffer(base64.b64decode(text), np.uint8).reshape((_SIDE,) * 3) for text in (one, other))
    laid = [
        second.transpose(order)[::x, ::y, ::z].ravel()
        for order in permutations(range(3))
        for x, y, z in product((1, -1), repeat=3)
    ]
    return float(1 - cdist([first.ravel()], laid, "correlation").min())


def are_alike(one: str, other: str) -> bool:
    return likeness(one, other) > _SAME
