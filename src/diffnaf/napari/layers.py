"""Scans and volumes as napari's layers. Their axes are z, y and x in millimetres, after any that counts frames."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffnaf import Geometry, Grid, Scan, Volume

LayerData = tuple[Any, dict[str, Any], str]
SCAN_PATH = "diffnaf scan"  # the key of a views layer's metadata
AXES = {"units": ("mm",) * 3, "axis_labels": ("z", "y", "x")}
_MOST_PANELS = 36
_MOST_VALUES_JUDGED = 10**6
_SOURCE, _PANEL, _RAY, VOLUME_COLOUR = "#e69f00", "#56b4e9", "#999999", "#009e73"


def placement(grid: Grid) -> dict[str, Any]:
    return AXES | {"scale": grid.voxel[::-1], "translate": tuple(grid.affine[2::-1, 3])}


def volume_layer(volumes: Sequence[Volume], name: str, counted: str = "frame") -> LayerData:
    """One volume, or several on one grid."""
    values, options = np.stack([volume.values.T for volume in volumes]), placement(volumes[0].grid)
    values, options = (values[0], options) if len(volumes) == 1 else (values, _counting(counted, options))
    return values, options | {"name": name, "contrast_limits": contrast_limits(values)}, "image"


def slice_layers(slices: Sequence[Volume]) -> list[LayerData]:
    """Those across x, y and z, in one scale of greys."""
    shared = {"contrast_limits": contrast_limits(np.concatenate([each.values.ravel() for each in slices]))}
    layers = (volume_layer([each], f"Slice across {axis}") for axis, each in zip("xyz", slices, strict=True))
    return [(values, options | shared, kind) for values, options, kind in layers]


def views_layer(frames: Sequence[Scan], path: Path) -> LayerData:
    """In millimetres on the detector. They have an axis of their own, so that paging leaves the volumes' z alone."""
    images = np.concatenate([np.where(scan.weights > 0, scan.line_integrals, np.nan) for scan in frames])
    down, across = np.median(frames[0].geometry.pitch, axis=0)
    detector = Grid((images.shape[2], images.shape[1], 1), (across, down, down))
    options = {"name": "Views", "contrast_limits": contrast_limits(images), "metadata": {SCAN_PATH: str(path)}}
    return images[:, None], _counting("view", placement(detector)) | options, "image"


def layout_layers(geometry: Geometry, grid: Grid) -> list[LayerData]:
    """The sources, some of the panels, the first view's outermost rays, and the volume's box."""
    origins, corners = geometry.outline()
    sources, panels, box = origins.mean(1), corners[:: -(-len(geometry) // _MOST_PANELS)], grid.corners()
    starts, ends = np.array([(corner, corner | bit) for corner in range(8) for bit in (1, 2, 4) if not corner & bit]).T
    width = np.ptp(np.concatenate([sources, *panels]), axis=0).max() / 500

    def lines(name: str, start: np.ndarray, end: np.ndarray, colour: str, thickness: float = 1) -> LayerData:
        vectors = np.stack(np.broadcast_arrays(start, end - start), -2).reshape(-1, 2, 3)[..., ::-1]
        style = {"edge_color": colour, "edge_width": thickness * width, "vector_style": "line"}
        return vectors, AXES | style | {"name": name}, "vectors"

    dots = {"name": "Sources", "size": 6 * width, "face_color": _SOURCE, "border_width": 0}
    return [
        lines("Panels", panels, np.roll(panels, 1, 1), _PANEL),
        lines("First view", origins[0], panels[0], _RAY),
        lines("Volume's box", box[starts], box[ends], VOLUME_COLOUR, 2),
        (sources[:, ::-1], AXES | dots, "points"),
    ]


def contrast_limits(values: np.ndarray) -> tuple[float, float] | None:
    """By napari's own, which are the extremes, one dense bead would leave the rest black."""
    low, high = np.nanpercentile(values.ravel()[:: values.size // _MOST_VALUES_JUDGED | 1], [1, 99.8]).tolist()
    return (low, high) if high > low else None


def _counting(what: str, options: dict[str, Any]) -> dict[str, Any]:
    first = {"units": "pixel", "axis_labels": what, "scale": 1, "translate": 0}
    return {key: (value, *options[key]) for key, value in first.items()}
