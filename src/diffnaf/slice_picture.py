"""Slices of some volumes, side by side."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

_TILE, _CAPTION = 256, 28


def slice_picture(volumes: Mapping[str, np.ndarray], white: float, height: float = 0.5) -> Image.Image:
    """A captioned column for each volume: slices across z, at this share of its height, and across x."""
    sheet = Image.new("L", (_TILE * len(volumes), _CAPTION + 2 * _TILE))
    for column, (caption, values) in enumerate(volumes.items()):
        ImageDraw.Draw(sheet).text((column * _TILE + 12, 6), caption, fill=255, font_size=18)
        for row, plane in enumerate((values[:, :, int(height * values.shape[2])], values[len(values) // 2])):
            tile = Image.fromarray((255 * (np.rot90(plane) / white).clip(0, 1)).astype(np.uint8))
            sheet.paste(tile.resize((_TILE, _TILE), Image.Resampling.NEAREST), (column * _TILE, _CAPTION + row * _TILE))
    return sheet
