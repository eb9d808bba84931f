"""Simulate a phantom, reconstruct it in three ways, and compare."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from diffnaf.errors import InputError
from diffnaf.evaluation import psnr
from diffnaf.io.files import check_writable, replacing
from diffnaf.methods import DEFAULT_METHOD
from diffnaf.phantoms import head
from diffnaf.progress import Progress
from diffnaf.reconstruction import reconstruct
from diffnaf.report.page import layer, viewer, write_page
from diffnaf.simulation import simulate

_FINER = 2  # the scan comes from a finer grid than any method works on
_TILE, _CAPTION = 256, 28


def run_demo(picture: Path, size: int, views: int, device: str | None, progress: Progress) -> dict[str, float]:
    """Each method's PSNR in dB, with the phantom's largest value as the peak. Saves a PNG picture, and a page."""
    if picture.suffix.lower() != ".png":
        raise InputError(f"End the name of {picture} in .png.")
    check_writable(picture)
    phantom = head(_FINER * size)
    scan, grid = simulate(phantom, views=views, arc=180, device=device), phantom.grid.with_size(size)
    truth = phantom.values.reshape((size, _FINER) * 3).mean((1, 3, 5))
    scores, volumes = {}, {"Phantom": truth}
    for method in ("fdk", "sart", DEFAULT_METHOD):
        values = reconstruct(scan, method, grid=grid, device=device, progress=progress).values.clip(min=0)
        scores[method] = psnr(values, truth, truth.max())
        volumes[f"{method}  {scores[method]:.1f} dB"] = values
    white = 0.85 * truth.max()
    with replacing(picture) as draft:
        _slices(volumes, white).save(draft, "PNG")
    write_page(
        "comparison.html",
        picture.with_suffix(".html"),
        title=f"A head phantom from {views} views",
        remarks=["The scan is simulated over half a turn. PSNR uses the phantom's largest value."],
        warning=None,
        tables=[[["Method", "PSNR, dB"], *([method, f"{score:.2f}"] for method, score in scores.items())]],
        viewer=viewer({name: layer(values, (0, white)) for name, values in volumes.items()}, grid),
        figures={},
    )
    return scores


def _slices(volumes: Mapping[str, np.ndarray], white: float) -> Image.Image:
    """A captioned column for each volume: its middle slices across z and across x."""
    sheet = Image.new("L", (_TILE * len(volumes), _CAPTION + 2 * _TILE))
    for column, (caption, values) in enumerate(volumes.items()):
        ImageDraw.Draw(sheet).text((column * _TILE + 12, 6), caption, fill=255, font_size=18)
        middle = len(values) // 2
        for row, plane in enumerate((values[:, :, middle], values[middle])):
            tile = Image.fromarray((255 * (np.rot90(plane) / white).clip(0, 1)).astype(np.uint8))
            sheet.paste(tile.resize((_TILE, _TILE), Image.Resampling.NEAREST), (column * _TILE, _CAPTION + row * _TILE))
    return sheet
