"""Objects that are wider than the views. Rows run along the source's travel here."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import distance_transform_edt

from diffnaf.core.arrays import ATTENUATING, every_nth, in_shadow
from diffnaf.core.field_of_view import field_of_view, margin_for_object
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.scan import Images, Scan

_GUESSED_WEIGHT = 0.1
_JUDGED_COLUMNS = 32
_MOST_VIEWS_JUDGED = 48
_TRUNCATED = 0.03  # of the pixels on the side edges
_INNER_EDGE = 0.6  # of the other edge's distance from the middle of the field of view


def is_truncated(scan: Scan, depth: float = ATTENUATING) -> bool:
    """Whether the object's shadow leaves the detector sideways. A half fan's inner edge does not count."""
    scan = scan[every_nth(len(scan), _MOST_VIEWS_JUDGED)]
    rows, columns = (max(side // _JUDGED_COLUMNS, 1) for side in scan.geometry.detector_shape)
    edges = in_shadow(scan.binned((rows, columns)).line_integrals, depth)[..., [0, -1]]
    return edges.mean() > _TRUNCATED and (edges & _outer_edges(scan.geometry)[:, None]).mean() > _TRUNCATED


def extrapolated(scan: Scan, depth: float = ATTENUATING) -> Scan:
    """Three times as wide, with each truncated row extrapolated as the shadow of an ellipse.

    The views leave the attenuation's level open, and this guess settles it. Beyond an inner edge, rays are masked.
    """
    images = filled(scan)
    shadow = in_shadow(images, depth)
    left, right = _continued(images[..., ::-1], shadow[..., ::-1])[..., ::-1], _continued(images, shadow)
    return widened(scan, left, right, _GUESSED_WEIGHT * _outer_edges(scan.geometry))


def widened(scan: Scan, left: Images, right: Images, trust: ArrayLike) -> Scan:
    """With as many guessed columns on each side. `trust` is relative to the best ray's: one, or [view, side]."""
    (rows, columns), trust = scan.geometry.detector_shape, np.broadcast_to(trust, (len(scan), 2))
    weights = (trust * scan.weights.max()).astype(np.float32)
    before, after = (np.broadcast_to(weights[:, side, None, None], left.shape) for side in (0, 1))
    return replace(
        scan,
        geometry=Geometry(scan.geometry.vectors, (rows, columns + 2 * left.shape[2])),
        line_integrals=np.concatenate([left, scan.line_integrals, right], 2),
        weights=np.concatenate([before, scan.weights, after], 2),
    )


def object_box(scan: Scan, box: Grid) -> Grid:
    """The field of view's grid, padded to hold all of the object that the rays pass through."""
    margin = margin_for_object(scan, box)
    if not is_truncated(scan):
        return box.padded(margin)
    margin = np.maximum(margin, margin_for_object(extrapolated(scan), box))
    # The rays spread along the axis too, on their way through so wide an object.
    rays, axis = scan.geometry.source - box.centre, scan.geometry.axis_about(box.centre)
    spread = box.padded(margin).extent.max() / 2 / np.linalg.norm(rays, axis=1).min()
    margin[axis] = margin[axis] and max(margin[axis], np.ceil(min(spread, 1) * box.shape[axis] / 2))
    return box.padded(margin)


def filled(scan: Scan) -> Images:
    """The line integrals, with each masked pixel taking its nearest usable neighbour's."""
    images = scan.line_integrals.copy()
    for image, masked in zip(images, scan.weights == 0, strict=True):
        if masked.any() and not masked.all():
            image[:] = image[tuple(distance_transform_edt(masked, return_distances=False, return_indices=True))]
    return images


def _outer_edges(geometry: Geometry) -> NDArray[np.bool_]:
    """[view, first or last column]"""
    columns = geometry.detector_shape[1]
    middle = geometry.locate([field_of_view(geometry).centre])[1]
    reach = np.concatenate([middle + 0.5, columns - 0.5 - middle], 1)
    return reach > _INNER_EDGE * reach.max(1, keepdims=True)


def _continued(images: Images, shadow: NDArray[np.bool_]) -> Images:
    """As many columns again, past the last. An ellipse's squared line integral is a parabola."""
    columns = images.shape[2]
    touching = np.logical_and.accumulate(shadow[..., ::-1], axis=2)[..., ::-1]
    powers = np.linspace(-1, 0, columns)[:, None] ** np.arange(5)
    moments = (touching @ powers)[..., np.add.outer(range(3), range(3))] + 1e-9 * np.eye(3)
    _, slope, curve = np.moveaxis(np.linalg.solve(moments, ((touching * images**2) @ powers[:, :3])[..., None]), 2, 0)
    edge, curve = touching[..., -1:] * images[..., -1:] ** 2, np.minimum(curve, 0)
    # It ends within as far again as it has been seen to run.
    farthest = np.maximum(touching.mean(2, keepdims=True), 1 / columns)
    slope = np.minimum(slope, -edge / farthest - curve * farthest)
    beyond = np.arange(1, columns + 1) / columns
    return np.sqrt((edge + beyond * (slope + beyond * curve)).clip(min=0) * (beyond < farthest), dtype=np.float32)
