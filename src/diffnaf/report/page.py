"""The parts that every page is made of. Templates escape all text."""

import base64
import gzip
import io
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import nibabel
import numpy as np
from PIL import Image

from diffnaf.core.arrays import volume_means
from diffnaf.core.grid import Grid
from diffnaf.io.files import replacing

# At six bytes for each, and with the viewer, a page stays under 30 MB even if nothing compresses.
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
    return _url("image/png", buffer.getvalue())


def layer(values: np.ndarray, window: tuple[float, float], colours: str = "gray", about: str = "") -> dict[str, Any]:
    """A volume for `viewer`. Grey ones keep 12 bits; others keep 8, within twice their window."""
    return {"values": values, "window": [float(end) for end in window], "colours": colours, "about": about}


def viewer(layers: Mapping[str, dict[str, Any]], grid: Grid) -> dict[str, Any]:
    """What the viewer's template needs. Large volumes are shown in coarser voxels."""
    sides, coarse = coarser(grid)
    shown = [
        {**each, "name": name, "values": _nifti(_shrunk(each["values"], sides), coarse, each)}
        for name, each in layers.items()
    ]
    return {
        "layers": shown,
        "factor": int(sides.max()),
        "library": _url("text/javascript", gzip.decompress((_ASSETS / "niivue.umd.js.gz").read_bytes())),
    }


def coarser(grid: Grid, frames: float = 1) -> tuple[np.ndarray, Grid]:
    """The sides of the blocks in which so many sets of layers fit into a page, and the grid of those blocks."""
    factor = next(n for n in range(1, 1 + max(grid.shape)) if frames * np.prod(_shape(grid, n)) <= _MOST_VOXELS)
    sides, shape = np.minimum(factor, grid.shape), _shape(grid, factor)
    return sides, Grid(shape, sides * grid.voxel, grid.corner + shape * sides * grid.voxel / 2)


def _shrunk(values: np.ndarray, sides: np.ndarray) -> np.ndarray:
    return volume_means(values, sides) if sides.max() > 1 else values


def _shape(grid: Grid, factor: int) -> np.ndarray:
    return np.maximum(np.floor_divide(grid.shape, factor), 1)


def _nifti(values: np.ndarray, grid: Grid, shown: dict[str, Any]) -> str:
    fine = shown["colours"] == "gray"
    values = values if fine else values.clip(*np.multiply(shown["window"], 2))
    step = float(np.abs(values).max()) / (4095 if fine else 127) or 1.0
    stored = np.round(values / step)
    image = nibabel.Nifti1Image(stored.astype(np.int16) if fine else (stored + 127).astype(np.uint8), grid.affine)
    image.header.set_slope_inter(step, 0 if fine else -127 * step)
    image.header.set_xyzt_units("mm")
    return base64.b64encode(gzip.compress(image.to_bytes(), 3)).decode()


def _url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
