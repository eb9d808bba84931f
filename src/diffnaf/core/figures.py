"""Slices and views as pictures, with their scales."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from diffnaf.core.arrays import every_nth

if TYPE_CHECKING:
    from diffnaf.core.scan import Scan
    from diffnaf.core.volume import Volume

_WIDTH, _ROW_HEIGHT = 12.5, 4.2  # in inches, at 100 pixels each
_TILES_ACROSS = 5
_MOST_VIEWS = 3


def display_range(images: Sequence[np.ndarray]) -> tuple[float, float]:
    """From black to white, so that a few extreme pixels do not hide the rest."""
    values = np.concatenate([image[np.isfinite(image)] for image in images])
    low, high = np.percentile(values, [1, 99.8]) if values.size else (0, 0)
    high = high if high > low else values.max(initial=low)
    return float(low), float(high if high > low else low + 1)


def slices_picture(slices: Sequence["Volume"], title: str) -> Image.Image:
    """Those across x, y and z. Of a volume that is one slice, the others are mere lines, and are left out."""
    across = [axis for axis in (2, 1, 0) if slices[axis].grid.shape.count(1) == 1] or [2]
    figure, panels = _row(len(across), title)
    limits = display_range([slices[axis].values for axis in across])
    for panel, axis in zip(panels, across, strict=True):
        _draw_slice(panel, slices[axis], axis, limits)
        right, up = np.delete(list("xyz"), axis)
        place = round(slices[axis].grid.centre[axis], 6) + 0.0
        panel.set(title=f"{'xyz'[axis]} = {place:.4g} mm", xlabel=f"{right} (mm)", ylabel=f"{up} (mm)")
    return _with_scale(figure, panels, slices[0].record.get("unit", ""))


def tiles_picture(slices: Mapping[str, "Volume"], axis: int) -> Image.Image:
    """Slices across one axis, each under its caption, in one scale of greys."""
    rows = -(-len(slices) // _TILES_ACROSS)
    figure = Figure((_WIDTH, rows * (_WIDTH / _TILES_ACROSS + 0.3)))
    spacing = {"left": 0.005, "right": 0.995, "bottom": 0.005, "top": 1 - 0.11 / rows, "wspace": 0.02, "hspace": 0.13}
    cells = figure.add_gridspec(rows, _TILES_ACROSS, **spacing)
    limits = display_range([each.values for each in slices.values()])
    for number, (caption, each) in enumerate(slices.items()):
        _draw_slice(panel := figure.add_subplot(cells[number]), each, axis, limits)
        panel.set_title(caption, fontsize=10, y=1)
        panel.set_axis_off()
    return _rendered(figure)


def views_picture(scan: "Scan") -> Image.Image:
    """A few views, with masked pixels in red. A detector of one row shows its sinogram."""
    some = scan[every_nth(len(scan), _MOST_VIEWS)]
    is_line = min(scan.geometry.detector_shape) == 1
    shown = scan if is_line else some
    images = np.where(shown.weights > 0, shown.line_integrals, np.nan)
    images = images.reshape(1, len(scan), -1) if is_line else images
    figure, panels = _row(len(images), "{} views of {} x {} pixels".format(*scan.geometry.shape))
    low, high = display_range([images])
    for panel, image, number, (down, across) in zip(
        panels, images, some.view_numbers, some.geometry.pitch, strict=False
    ):
        drawn = panel.imshow(image, "gray", vmin=low, vmax=high, aspect="auto" if is_line else down / across)
        drawn.set_cmap(drawn.get_cmap().with_extremes(bad="#d55e00"))
        if is_line:
            panel.set(title="Sinogram", xlabel="pixel", ylabel="view")
        else:
            panel.set(title=f"View {number}", xlabel="column", ylabel="row")
    return _with_scale(figure, panels, "line integral")


def stacked(pictures: Sequence[Image.Image]) -> Image.Image:
    return Image.fromarray(np.concatenate([np.asarray(picture) for picture in pictures]))


def as_png(picture: Image.Image) -> bytes:
    picture.save(file := BytesIO(), "PNG")
    return file.getvalue()


def _row(count: int, title: str) -> tuple[Figure, list[Axes]]:
    figure = Figure((_WIDTH, _ROW_HEIGHT))
    figure.suptitle(title)
    spacing = {"left": 0.06, "right": 0.89, "bottom": 0.13, "top": 0.84, "wspace": 0.27}
    return figure, list(figure.subplots(1, count, squeeze=False, gridspec_kw=spacing)[0])


def _draw_slice(panel: Axes, volume: "Volume", axis: int, limits: tuple[float, float]) -> None:
    (left, bottom), (width, height) = np.delete([volume.grid.corner, volume.grid.extent], axis, 1)
    extent = left, left + width, bottom, bottom + height
    panel.imshow(volume.values.take(0, axis).T, "gray", origin="lower", extent=extent).set_clim(limits)


def _with_scale(figure: Figure, panels: Sequence[Axes], unit: str) -> Image.Image:
    figure.colorbar(panels[0].images[0], figure.add_axes((0.91, 0.13, 0.012, 0.71)), label=unit)
    return _rendered(figure)


def _rendered(figure: Figure) -> Image.Image:
    figure.set_dpi(100)
    (canvas := FigureCanvasAgg(figure)).draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
