"""Pictures of a scanner's layout, and of volumes' slices."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo

from diffnaf.core.arrays import every_nth
from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.io.files import check_writable, replacing

_SIDE, _BORDER, _FOOT = 520, 44, 40
_MOST_VIEWS_DRAWN = 90
_SOURCE, _PANEL, _VOLUME, _FIRST = "#d55e00", "#0072b2", "#009e73", "#000000"
_SIGHTS = {"From +z: x right, y up": (0, 1), "From -y: x right, z up": (0, 2), "From +x: y right, z up": (1, 2)}
_TILE, _CAPTION = 256, 28


def check_picture_path(path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise InputError(f"A picture is a PNG file. End the name of {path} in .png.")
    check_writable(path)


def save_picture(picture: Image.Image, path: Path) -> None:
    check_picture_path(path)
    (text := PngInfo()).add_text("Software", "diffnaf")
    with replacing(path) as draft:
        picture.save(draft, "PNG", pnginfo=text)


def is_our_picture(path: Path) -> bool:
    with suppress(OSError), Image.open(path) as picture:
        return picture.info.get("Software") == "diffnaf"
    return False


def layout_picture(geometry: Geometry, grid: Grid) -> Image.Image:
    """Along each axis, at one scale. The first view has its rays, and a mark on its first pixel."""
    drawn = geometry[every_nth(len(geometry), _MOST_VIEWS_DRAWN)]
    starts, corners = drawn.outline()
    box = grid.corners()
    everything = np.concatenate([starts.reshape(-1, 3), corners.reshape(-1, 3), box])
    middle, span = (everything.min(0) + everything.max(0)) / 2, np.ptp(everything, axis=0).max()
    scale = (_SIDE - 2 * _BORDER) / span

    sheet = Image.new("RGB", (_SIDE * len(_SIGHTS), _SIDE + _FOOT), "white")
    pen = ImageDraw.Draw(sheet)
    for number, (caption, axes) in enumerate(_SIGHTS.items()):
        origin = np.array([number + 0.5, 0.5]) * _SIDE
        sources, panels, volume = (
            (points - middle)[..., axes] * scale * (1, -1) + origin for points in (starts, corners, box)
        )
        pen.text((number * _SIDE + _BORDER, 10), caption, "black", font_size=18)
        for panel in panels:
            pen.polygon(panel.ravel().tolist(), outline=_PANEL)
        for start, corner in zip(sources[0], panels[0], strict=True):
            pen.line([*start, *corner], "grey")
        pen.rectangle([*volume.min(0), *volume.max(0)], outline=_VOLUME, width=3)
        for place, colour in [*((source, _SOURCE) for source in sources.mean(1)), (panels[0, 0], _FIRST)]:
            pen.ellipse([*(place - 4), *(place + 4)], colour)

    bar = 10 ** np.floor(np.log10(span / 2))
    pen.line([_BORDER, _SIDE, _BORDER + bar * scale, _SIDE], "black", 3)
    key = {
        f"{bar:g} mm": "black",
        f"{'Sources' if geometry.beam == 'cone' else 'Parallel beams'} ({len(drawn)} of {len(geometry)})": _SOURCE,
        "Panels": _PANEL,
    }
    key |= {"Volume": _VOLUME, "Pixel [0, 0] of the first view": _FIRST}
    for number, (label, colour) in enumerate(key.items()):
        pen.text((_BORDER + number * _SIDE // 2, _SIDE + 8), label, colour, font_size=18)
    return sheet


def slice_picture(volumes: Mapping[str, np.ndarray], white: float, height: float = 0.5) -> Image.Image:
    """A captioned column for each volume: slices across z, at this share of its height, and across x."""
    sheet = Image.new("L", (_TILE * len(volumes), _CAPTION + 2 * _TILE))
    for column, (caption, values) in enumerate(volumes.items()):
        ImageDraw.Draw(sheet).text((column * _TILE + 12, 6), caption, fill=255, font_size=18)
        for row, plane in enumerate((values[:, :, int(height * values.shape[2])], values[len(values) // 2])):
            tile = Image.fromarray((255 * (np.rot90(plane) / white).clip(0, 1)).astype(np.uint8))
            sheet.paste(tile.resize((_TILE, _TILE), Image.Resampling.NEAREST), (column * _TILE, _CAPTION + row * _TILE))
    return sheet
