"""What the viewer shows. Views, the layout and a sweep each have a space of their own, so they take turns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer

from diffnaf.napari.layers import SCAN_PATH, LayerData

_SLANT = (-15, -25, 0)  # the camera's angles, in degrees


class Scenes:
    """Finished volumes are never removed, but only hidden."""

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = viewer
        self.passing: list[Layer] = []

    def show(
        self, layers: Sequence[LayerData], *, keep: bool = False, in_3d: bool = False, across: int = 2, up: bool = True
    ) -> None:
        """From the positive side of the axis `across`. With napari's own camera, y runs down and 3D is mirrored."""
        viewer = self._viewer
        self.clear()
        for other in viewer.layers:
            other.visible = False
        added = [viewer.add_layer(Layer.create(*layer)) for layer in layers]
        self.passing = [] if keep else added

        dims, newest = viewer.dims, added[-1]
        own = range(dims.ndim - newest.ndim, dims.ndim)
        dims.order = sorted(range(dims.ndim), key=lambda axis: axis >= dims.ndim - 3 and axis != dims.ndim - 1 - across)
        dims.ndisplay = 3 if in_3d else 2
        dims.set_axis_label(own, newest.axis_labels)
        dims.set_point(own, newest.data_to_world(np.ceil(newest.extent.data.mean(0))))
        viewer.scene.camera.orientation = ("towards", "up" if up else "down", "right")
        viewer.canvas.overlays.scale_bar.visible = True
        viewer.reset_view()
        if in_3d:
            viewer.scene.camera.angles = _SLANT

    def update(self, layer: LayerData) -> None:
        """A volume that is being made. The user's camera and slice stay as they are."""
        values, options, _ = layer
        if shown := self.named(options["name"]):
            shown.data = values
            shown.contrast_limits = options["contrast_limits"] or shown.contrast_limits
        else:
            self.show([layer])

    def shows_the_object(self) -> bool:
        layers = self._viewer.layers
        return any(each.visible and isinstance(each, Image) and SCAN_PATH not in each.metadata for each in layers)

    def named(self, name: str) -> Any:
        """One of the passing layers, unless the user has deleted it."""
        return next((layer for layer in self.passing if layer.name == name and layer in self._viewer.layers), None)

    def clear(self) -> None:
        for layer in [layer for layer in self._viewer.layers if layer in self.passing or SCAN_PATH in layer.metadata]:
            self._viewer.layers.remove(layer)
        self.passing = []
