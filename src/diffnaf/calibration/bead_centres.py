"""Where the ray through each bead's centre meets the detector, to a small part of a pixel.

It is the point about which the shadow is symmetric, as seen from the source. The profile is left free, so blur,
hardening and a bead's own size do not matter. The holder adds a smooth background.
"""

import numpy as np

from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.scan import Scan

_WINDOW, _SHADOW = 1.5, 1.1  # in radii; each has a pixel more, for blur
_RINGS = 7
_LEAST_IN_SIGHT = 0.6  # of the window
_ROUNDS = 4
_STEP = 1e-3  # pixels


def located_centres(scan: Scan, beads: Floats, radius: float) -> tuple[Floats, Floats]:
    """[view, bead, row or column], near where the geometry puts beads of this radius in mm, and their deviations.

    A deviation is infinite where the bead is out of sight, or mostly behind others.
    """
    found = [_in_view(scan[view : view + 1], beads, radius) for view in range(len(scan))]
    return np.array([centres for centres, _ in found]), np.array([deviations for _, deviations in found])


def _in_view(view: Scan, beads: Floats, radius: float) -> tuple[Floats, Floats]:
    geometry = view.geometry
    rows, columns, depths = (each[0] for each in geometry.locate(beads))
    centres, deviations = np.column_stack([rows, columns]), np.full(len(beads), np.inf)
    seen = np.flatnonzero(geometry.on_detector(rows, columns) & (depths > 0))
    if not len(seen):
        return centres, deviations
    # Angles at the source, in radians.
    pixel = geometry.pitch.max() / geometry.detector_distance[0]
    sizes = radius / np.linalg.norm(beads[seen] - geometry.source, axis=1)[:, None]
    windows = _WINDOW * sizes + pixel

    half = int(np.ceil(1.2 * windows.max() / pixel * geometry.pitch.max() / geometry.pitch.min()))
    offsets = np.indices((2 * half + 1,) * 2).reshape(2, -1).T - half
    pixels = centres[seen, None].round().astype(int) + offsets
    at = tuple(np.moveaxis(pixels.clip(0, np.subtract(geometry.detector_shape, 1)), -1, 0))
    rays, own = _directions(geometry, pixels), _directions(geometry, centres[seen])
    apart = np.sqrt((2 - 2 * rays @ own.T).clip(min=0))  # [bead, pixel, other bead]
    inside = np.einsum("bpb->bp", apart) < windows
    covered = ((apart < _SHADOW * sizes.T + pixel) & ~np.eye(len(seen), dtype=bool)[:, None]).any(2)
    used = inside & ~covered & geometry.on_detector(pixels[..., 0], pixels[..., 1]) & (view.weights[0][at] > 0)

    def distances(centres: Floats) -> Floats:
        return np.linalg.norm(rays - _directions(geometry, centres)[:, None], axis=2) / windows

    down, across = offsets.T / half
    background = np.stack([down**0, down, across, down * across, down**2 - across**2], 1)
    rings = np.linspace(0, 1, min(_RINGS, int(windows.min() / pixel) + 2))
    found, values = centres[seen], view.line_integrals[0][at]
    for _ in range(_ROUNDS):
        radii = distances(found)
        outward = np.stack([distances(found + step) - radii for step in _STEP * np.eye(2)], -1) / _STEP
        shifts, deviations[seen] = _shifts(values, used, radii, outward, rings, background)
        found = found + shifts.clip(-1, 1)
    centres[seen] = found
    deviations[seen[used.sum(1) < _LEAST_IN_SIGHT * inside.sum(1)]] = np.inf
    return centres, deviations


def _shifts(
    values: Floats, used: np.ndarray, radii: Floats, outward: Floats, rings: Floats, background: Floats
) -> tuple[Floats, Floats]:
    """A Gauss-Newton step for each centre, and its deviation. `outward` is the derivative of the `radii` by it."""
    gaps = (radii[..., None] - rings[:-1]) / rings[1]
    bumps = np.exp(-(gaps**2))
    terms = np.concatenate([bumps, np.broadcast_to(background, (len(values), *background.shape))], 2)
    profiles = _least_squares(terms, values, used)[0][:, : bumps.shape[2], None]
    slopes = (-2 * gaps * bumps / rings[1]) @ profiles
    amounts, variances = _least_squares(np.concatenate([slopes * outward, terms], 2), values, used)
    return amounts[:, :2], np.sqrt(variances[:, :2].mean(1))


def _least_squares(terms: Floats, values: Floats, used: np.ndarray) -> tuple[Floats, Floats]:
    """For each bead, the amounts of its [pixel, term] images, and their variances by what the fit leaves."""
    terms, values = terms * used[..., None], (values * used)[..., None]
    inverse = np.linalg.inv(terms.mT @ terms + 1e-9 * np.eye(terms.shape[2]))
    amounts = inverse @ (terms.mT @ values)
    noise = np.square(terms @ amounts - values).sum(1) / (used.sum(1, keepdims=True) - terms.shape[2]).clip(min=1)
    return amounts[..., 0], (noise + 1e-12) * np.abs(np.einsum("btt->bt", inverse))


def _directions(geometry: Geometry, pixels: np.ndarray) -> Floats:
    rays = geometry.rays(pixels[..., 0], pixels[..., 1])[0]
    return rays / np.linalg.norm(rays, axis=-1, keepdims=True)
