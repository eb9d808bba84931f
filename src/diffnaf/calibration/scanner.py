"""From one scan's calibrated geometry to the scanner's, which serves other scans."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from diffnaf.calibration.moves import angles_of
from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.scan import Unknown
from diffnaf.io.rig import Rig

if TYPE_CHECKING:
    from diffnaf.io.scan_keys import Calibrated

_DIGITS = 7  # of a degree


def is_turntable(geometry: Geometry, unknowns: Collection[Unknown]) -> bool:
    """A ring of fixed sources has the same views, and leaves its sources open."""
    return "sources" not in unknowns and Rig.turning(geometry) is not None


def calibrated_scanner(
    stated: Geometry, views: np.ndarray, found: Geometry, turns: bool, rotation: str | None
) -> "Calibrated":
    """`found` has these `views` of `stated`. `rotation` is what its angles were stated for; by default they grow."""
    from diffnaf.io.scan_keys import Calibrated

    if not turns:
        used = Rig(stated.vectors[views])
        if not (taken := used.takes(stated)).all():
            raise InputError(f"View {taken.argmin() + 1} is spoiled, so its source cannot be placed. Take it again.")
        return Calibrated.of(Rig(stated.vectors), Rig(found.vectors[used.places_of(stated)]), stated.detector_shape)
    nominal = _pointing(stated, np.ones(3) * [0.01, 0.1, 1])
    assert nominal.axis is not None
    fitted = _pointing(found, nominal.axis[1] @ stated.unit_steps[0].T @ found.unit_steps[0])
    first = -np.degrees(angles_of(stated)[0])
    degrees = nominal.places_of(stated)
    # Calibration may have reversed the rotation, which changes the sign of each angle.
    misses = {sign: np.sin(np.radians(fitted.places_of(found) - sign * degrees[views]) / 2) for sign in (1, -1)}
    reversal = min(misses, key=lambda sign: np.linalg.norm(misses[sign]))
    sign = -1 if (rotation == "clockwise" if rotation else degrees[-1] < 0) else 1
    return Calibrated.of(
        Rig(nominal.at(np.array([-first])), nominal.axis),
        Rig(fitted.at(np.array([-reversal * first])), fitted.axis),
        stated.detector_shape,
        angles=(sign * (first + degrees)).round(_DIGITS),
        rotation="anticlockwise" if sign == reversal else "clockwise",
    )


def _pointing(geometry: Geometry, up: Floats) -> Rig:
    rig = Rig.turning(geometry)
    assert rig is not None
    assert rig.axis is not None
    return Rig(rig.vectors, rig.axis * [[1], [np.sign(rig.axis[1] @ up)]])
