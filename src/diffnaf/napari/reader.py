"""What napari opens by itself: a scan as its views, or a NIfTI file as a volume or series in millimetres."""

from collections.abc import Callable
from pathlib import Path

import diffnaf
from diffnaf.napari.layers import LayerData, views_layer, volume_layer
from diffnaf.napari.request import NIFTI


def reader_for(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """Files that are to be stacked are left to other readers."""
    return _read if isinstance(path, str) else None


def _read(name: str) -> list[LayerData]:
    path = Path(name).absolute()
    if path.name.lower().endswith(NIFTI):
        return [volume_layer(diffnaf.load_series(path), path.name)]
    return [views_layer(diffnaf.sample_scan(path), path)]
