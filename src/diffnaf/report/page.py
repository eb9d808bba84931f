"""The parts that every page is made of. Templates escape all text."""

import base64
import gzip
import io
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from diffnaf.core.arrays import volume_means
from diffnaf.core.grid import Grid
from diffnaf.io.files import replacing

DIVERGING = "RdBu_r"  # white at 0, and safe for colour-blind readers
# With six layers, and with the viewer, a page stays under 30 MB even if nothing compresses.
_MOST_VOXELS = 2_600_000
_ASSETS = files("diffnaf.report") / "assets"


def write_page(template: str, path: Path, **content: Any) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("diffnaf.report", "assets"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    with replacing(path) as draft:
        draft.write_text(templates.get_template(template).render(content), "utf-8", errors="replace")


def picture(image: Image.Image) -> str:
    """As a URL that holds it."""
    image.save(buffer := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{_text(buffer.getvalue())}"


def layer(
    values: np.ndarray, window: tuple[float, float], colours: str = "gray", about: str = "", unit: str = "/mm"
) -> dict[str, Any]:
    """A volume for `viewer`, perhaps with frames along a fourth axis. `colours` names a map of matplotlib's."""
    ends = [float(end) for end in window]
    return {"values": values, "window": ends, "colours": colours, "about": about, "unit": unit}


def viewer(layers: Mapping[str, dict[str, Any]], grid: Grid) -> dict[str, Any]:
    """What the viewer's template needs. Large volumes are shown in coarser voxels."""
    sides, coarse = coarser(grid)
    return {
        "layers": [_packed(name, sides, **each) for name, each in layers.items()],
        "grid": {"shape": coarse.shape, "voxel": coarse.voxel, "corner": coarse.corner.tolist()},
        "factor": int(sides.max()),
        "library": _text((_ASSETS / "niivue.umd.js.gz").read_bytes()),
    }


def coarser(grid: Grid, frames: float = 1) -> tuple[np.ndarray, Grid]:
    """The sides of the blocks in which so many sets of layers fit into a page, and the grid of those blocks."""
    factor = next(n for n in range(1, 1 + max(grid.shape)) if frames * np.prod(_shape(grid, n)) <= _MOST_VOXELS)
    sides, shape = np.minimum(factor, grid.shape), _shape(grid, factor)
    return sides, Grid(shape, sides * grid.voxel, grid.corner + shape * sides * grid.voxel / 2)


def _shape(grid: Grid, factor: int) -> np.ndarray:
    return np.maximum(np.floor_divide(grid.shape, factor), 1)


def _packed(name: str, sides: np.ndarray, values: np.ndarray, colours: str, **rest: Any) -> dict[str, Any]:
    """Grey layers keep 12 bits of their whole range, and others 10. A value is (`first` + its code) `step`."""
    from matplotlib import colormaps

    values = volume_means(values, sides) if sides.max() > 1 else values
    step = float(np.ptp(values)) / (4094 if colours == "gray" else 1022) or float(np.abs(values).max()) or 1.0
    levels = np.round(values / step).astype(np.int64).ravel("F")
    # All the low bytes and then all the high ones, which compress better apart.
    planes = (levels - levels.min()).astype("<u2").view(np.uint8).reshape(-1, 2).T
    return rest | {
        "name": name,
        "codes": _text(gzip.compress(planes.tobytes(), 3)),
        "first": int(levels.min()),
        "step": step,
        "range": [float(levels.min() * step), float(levels.max() * step)],
        "grey": colours == "gray",
        "diverges": colours == DIVERGING,
        "palette": colormaps[colours](np.arange(256), bytes=True).ravel().tolist(),
    }


def _text(content: bytes) -> str:
    return base64.b64encode(content).decode()
