"""The views that a scanner can take, by which those of its nominal description are exchanged for calibrated ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry, fit_orbit

_SAME_PLACE = 0.5  # pixels, for descriptions that were rounded


@dataclass(frozen=True)
class Rig:
    """`vectors` are [view, 4, 3], in mm. A turntable has only its view at angle 0, and an `axis`: point, direction."""

    vectors: Floats
    axis: Floats | None = None

    @classmethod
    def turning(cls, geometry: Geometry) -> Self | None:
        """The turntable that takes these views, the first at angle 0; None if there is none."""
        if (orbit := fit_orbit(geometry)) is None:
            return None
        rig = cls(geometry.vectors[:1], np.array([orbit.centre, orbit.axis]))
        return rig if rig.takes(geometry).all() else None

    def at(self, places: np.ndarray) -> Floats:
        """The views of these numbers, or with the object turned by these degrees, anticlockwise about the axis."""
        if self.axis is None:
            return self.vectors[places]
        point = np.outer([1, 1, 0, 0], self.axis[0])
        turns = Rotation.from_rotvec(np.outer(places, self.axis[1]), degrees=True).as_matrix()
        return (self.vectors - point) @ turns + point

    def places_of(self, geometry: Geometry) -> np.ndarray:
        """The nearest to each view, for `at`."""
        if self.axis is None:
            own = _landmarks(self.vectors, geometry).reshape(-1, 12)
            return KDTree(own).query(_landmarks(geometry.vectors, geometry).reshape(-1, 12))[1]
        point, direction = self.axis
        zero, others = np.cross(direction, self.vectors[0, 0] - point), np.cross(direction, geometry.source - point)
        return np.degrees(np.unwrap(np.arctan2(np.cross(others, zero) @ direction, others @ zero)))

    def takes(self, geometry: Geometry) -> np.ndarray:
        """For each view, whether it is one of its own."""
        apart = _landmarks(self.at(self.places_of(geometry)), geometry) - _landmarks(geometry.vectors, geometry)
        return np.linalg.norm(apart, axis=2).max(1) < _SAME_PLACE * geometry.pitch.min()

    def exchanged(self, geometry: Geometry, other: Self) -> Geometry:
        """Each view, as the other description of this scanner has it."""
        if not (taken := self.takes(geometry)).all():
            raise InputError(
                f"View {taken.argmin() + 1} is not one of the scanner that was calibrated. Correct this scan's "
                "distances or vectors, or remove them. If the scanner was changed, calibrate it again."
            )
        return Geometry(other.at(self.places_of(geometry)), geometry.detector_shape)


def _landmarks(vectors: Floats, geometry: Geometry) -> Floats:
    """With steps that reach the detector's edges. A parallel beam's direction reaches across it."""
    rows, columns = geometry.detector_shape
    if geometry.beam == "parallel":
        vectors = Geometry(vectors, (rows, columns)).stated().reshape(-1, 4, 3)
        vectors[:, 0] *= geometry.diagonal
    return vectors * np.array([1, 1, columns / 2, rows / 2])[:, None]
