"""A region of interest, drawn as rectangles on slices."""

from collections.abc import Callable
from typing import Any

import numpy as np
from napari.components import ViewerModel

from diffnaf import Grid
from diffnaf.napari.layers import VOLUME_COLOUR, placement


class RegionTool:
    """A rectangle bounds the two axes of its plane. Other rectangles, or else the whole volume, bound the third."""

    def __init__(self, viewer: ViewerModel, on_change: Callable[[Grid | None], None]) -> None:
        self._viewer, self._on_change = viewer, on_change
        self._layer: Any = None

    def start(self, whole: Grid) -> None:
        if self._layer in self._viewer.layers:
            self._viewer.layers.remove(self._layer)
        layer = self._layer = self._viewer.add_shapes(ndim=3, name="Region", **placement(whole))
        layer.current_edge_color, layer.current_face_color, layer.current_edge_width = VOLUME_COLOUR, "transparent", 0.5
        self._viewer.dims.ndisplay = 2  # shapes cannot be drawn in 3D
        layer.events.data.connect(lambda: self._on_change(_region(layer, whole)))
        layer.mode = "add_rectangle"


def _region(layer: Any, whole: Grid) -> Grid | None:
    """As a grid of one voxel. The newest shape to span an axis counts."""
    bounds, is_drawn = np.array([whole.corner, whole.corner + whole.extent]), False
    for shape in layer.data:
        corners = np.array([layer.data_to_world(corner) for corner in shape])[:, ::-1]
        if (spanned := np.ptp(shape, axis=0)[::-1] >= 1).sum() >= 2:
            bounds, is_drawn = np.where(spanned, [corners.min(0), corners.max(0)], bounds), True
    return Grid(1, bounds[1] - bounds[0], bounds.mean(0)) if is_drawn else None
