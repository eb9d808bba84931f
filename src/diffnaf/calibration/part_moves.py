"""How far calibration moved each part of a scanner, in words."""

from collections.abc import Iterator

import numpy as np

from diffnaf.core.geometry import Floats, Geometry
from diffnaf.io.rig import Rig


def part_moves(stated: Geometry, found: Geometry) -> Iterator[str]:
    """Both are in one frame. Parts are numbered in the order of their first use."""
    turntables = Rig.turning(stated), Rig.turning(found)
    if turntables[0] and turntables[1]:
        before, after = _turntable(stated, turntables[0]), _turntable(found, turntables[1])
        for name, unit in zip(before, ("mm", "mm", "mm", "mm", "degrees", "degrees"), strict=True):
            if stated.beam == "cone" or not name.startswith("Source"):
                yield f"{name}: {after[name]:z.2f} {unit}, a change of {after[name] - before[name]:+z.2f}."
        return
    for number, view in enumerate(np.unique(stated.sources(), return_index=True)[1], 1):
        if stated.beam == "cone":
            yield f"Source {number} moved by {_in_mm(found.source[view] - stated.source[view])}."
    for number, view in enumerate(np.unique(stated.panels(), return_index=True)[1], 1):
        # The trace of the turn, from two of its three axes.
        (a, b), (c, d) = found.unit_steps[view] @ stated.unit_steps[view].T
        degrees = np.degrees(np.arccos(np.clip((a + d + a * d - b * c - 1) / 2, -1, 1)))
        shift = _in_mm(found.centre[view] - stated.centre[view])
        yield f"Panel {number} moved by {shift} and turned by {degrees:.2f} degrees."


def _in_mm(shift: Floats) -> str:
    return "({:+z.2f}, {:+z.2f}, {:+z.2f}) mm".format(*shift)


def _turntable(geometry: Geometry, rig: Rig) -> dict[str, float]:
    """What does not depend on the frame, with the signs of a scan.toml."""
    assert rig.axis is not None
    (point, direction), view = rig.axis, geometry[:1]
    down, right = view.unit_steps[0] @ direction
    pixel = np.ravel(view.locate([point])[:2])
    row, column = (pixel - (np.array(view.detector_shape) - 1) / 2) * view.pitch[0]
    is_vertical = abs(down) > abs(right)
    lean = right / down if is_vertical else -down / right
    offset, level = (column, row) if is_vertical else (row, column)
    return {
        "Source to axis": float(np.linalg.norm(view.source - point)),
        "Source to detector": view.detector_distance[0],
        "Centre of rotation, from the image's middle": offset - level * lean * (1 if is_vertical else -1),
        "Central plane, from the image's middle": level + offset * lean * (1 if is_vertical else -1),
        "Roll": np.degrees(np.arctan(lean)),
        "Tilt of the panel from the axis": np.degrees(np.arccos(min(np.hypot(down, right), 1))),
    }
