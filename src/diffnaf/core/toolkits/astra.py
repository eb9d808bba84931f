"""ASTRA's projection geometries, which are dictionaries. The frame and the order of the pixels stay as they are."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import BeamShape, Floats, Geometry

_BEAMS: dict[str, BeamShape] = {"cone": "cone", "fanflat": "cone", "parallel3d": "parallel", "parallel": "parallel"}


def from_astra(geometry: Mapping[str, Any]) -> Geometry:
    """From a `cone`, `parallel3d`, `fanflat` or `parallel` geometry, or its `_vec` form. The last two get one row.

    ASTRA's projections are [row, view, column]: exchange their first two axes.
    """
    kind = str(geometry.get("type"))
    if (beam := _BEAMS.get(kind.removesuffix("_vec"))) is None:
        raise InputError(f"ASTRA's type {kind!r:.30} is not one of {', '.join(_BEAMS)}, or their _vec forms.")
    is_2d = not kind.startswith(("cone", "parallel3d"))
    try:
        shape = (
            (1, geometry["DetectorCount"]) if is_2d else (geometry["DetectorRowCount"], geometry["DetectorColCount"])
        )
        vectors = np.asarray(geometry["Vectors"], float) if kind.endswith("_vec") else _circle(geometry, beam, is_2d)
    except KeyError as error:
        raise InputError(f"ASTRA's {kind} geometry has no {error}. Give what create_proj_geom returns.") from error
    if vectors.shape[1:] == (6,) and is_2d:
        vectors = np.pad(vectors.reshape(-1, 3, 2), ((0, 0), (0, 1), (0, 1)))
        vectors[:, 3, 2] = np.linalg.norm(vectors[:, 2], axis=1)
    return Geometry(vectors, shape, beam)


def to_astra(geometry: Geometry) -> dict[str, Any]:
    """A `cone_vec` or `parallel3d_vec` geometry, as `astra.create_proj_geom` would return it."""
    rows, columns = geometry.detector_shape
    kind = "cone_vec" if geometry.beam == "cone" else "parallel3d_vec"
    return {"type": kind, "DetectorRowCount": rows, "DetectorColCount": columns, "Vectors": geometry.stated()}


def _circle(geometry: Mapping[str, Any], beam: BeamShape, is_2d: bool) -> Floats:
    """At angle 0 the source is on -y, columns grow along +x, and rows along +z."""
    angles = np.ravel(geometry["ProjectionAngles"]).astype(float)
    cos, sin, zero = np.cos(angles), np.sin(angles), np.zeros_like(angles)
    outward, across, up = (np.stack(each, 1) for each in ((sin, -cos, zero), (cos, sin, zero), (zero, zero, zero + 1)))
    width, height = (geometry["DetectorWidth" if is_2d else f"DetectorSpacing{axis}"] for axis in "XY")
    if beam == "parallel":
        return np.stack([-outward, 0 * outward, width * across, height * up], 1)
    before, behind = geometry["DistanceOriginSource"], geometry["DistanceOriginDetector"]
    return np.stack([before * outward, -behind * outward, width * across, height * up], 1)
