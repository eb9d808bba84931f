"""Where on the detector matter can stay from view to view. Anything else that stays belongs to the scanner."""

from dataclasses import dataclass

import numpy as np

from diffnaf.core.geometry import Floats, Geometry
from diffnaf.preparation.thumbnails import some_rows

_UNNOTICED = 0.75  # pixels of movement, RMS


def is_horizontal(geometry: Geometry) -> bool:
    """Whether the sources are spread along the detector's columns rather than its rows."""
    spread = geometry.source - geometry.source.mean(0)
    across, down = (
        np.einsum("vi,ij,vj->", steps, spread.T @ spread, steps) / np.square(steps).sum()
        for steps in (geometry.column_step, geometry.row_step)
    )
    return bool(down > across) if min(geometry.detector_shape) > 2 else geometry.detector_shape[1] <= 2


@dataclass(frozen=True)
class Axis:
    """For each row, the `column` of the centre of rotation. A point that is seen within `reach` columns of it may
    seem not to move, and `sway` is how many rows a point at the detector's side moves by.
    """

    column: Floats
    reach: float
    sway: Floats


def find_axis(geometry: Geometry) -> Axis | None:
    """From how nearly each pixel's rays meet. None for one fixed panel, where they meet only on the panel itself."""
    if not geometry.panels().any():
        return None
    rows, columns = geometry.detector_shape
    places = np.linspace(0, columns, 3) - 0.5
    rays = geometry.rays(np.array([[0], [rows - 1]]), places)
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    across = np.eye(3) - rays[..., None] * rays[..., None, :]
    source = geometry.source[:, None, None, :, None]
    points = np.linalg.pinv(across.sum(0)) @ (across @ source).sum(0)
    misses = np.square(across @ (points - source)).sum((-2, -1)).mean(0)
    centre = points[:, 1, :, 0].mean(0)
    pitch = geometry.pitch_at(centre)
    curve, slope, _ = np.polyfit(places, misses.T / pitch[1] ** 2, 2)
    if not (curve > 1e-9).all():
        return None
    ends = (-slope / (2 * curve)).clip(0, columns - 1)
    middle = geometry[:1].rays(np.arange(rows), ends.mean())[0]
    depth = geometry[:1].locate([centre])[2].item() + pitch[1] * columns / 2 / np.linalg.norm(middle, axis=1).min()
    sway = np.ptp(geometry.locate(geometry.source[0] + depth * middle)[0], axis=0)
    return Axis(np.linspace(ends[0], ends[1], rows), _UNNOTICED / float(np.sqrt(curve.mean())), sway)


def centre_of_mass_axis(geometry: Geometry, line_integrals: np.ndarray) -> float:
    """The column about which the shadow's centre of mass swings. It is right only for a shadow that is seen whole."""
    profiles = np.nan_to_num(some_rows(line_integrals)).mean(1)
    profiles -= profiles.min(1, keepdims=True) - 1e-9
    centres = profiles @ np.arange(profiles.shape[1]) / profiles.sum(1)
    ahead = geometry.column_step / geometry.pitch[:, 1:]
    return float(np.linalg.lstsq(np.c_[np.full(len(ahead), 10), ahead], centres, rcond=1e-3)[0][0] * 10)
