"""When each view was taken, which frame it belongs to, and how the object is known to have moved."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from diffnaf.core.geometry import Floats, Geometry, Views

_PAUSE = 3  # times the usual gap between views


@dataclass(frozen=True)
class Timing:
    """`times` in seconds and `frames` have a number for each view.

    The object moves at `velocity` in mm/s, and turns by `spin` degrees a second about the z axis that moves with it.
    """

    times: Floats | None = None
    frames: Floats | None = None
    velocity: tuple[float, float, float] = (0.0, 0.0, 0.0)
    spin: float = 0.0

    def __getitem__(self, views: Views) -> Self:
        times, frames = (None if each is None else each[views] for each in (self.times, self.frames))
        return replace(self, times=times, frames=frames)

    def following(self, geometry: Geometry) -> Geometry:
        """The scanner as the object sees it, so that the volume shows the object where it is at time 0."""
        if self.times is None or not (any(self.velocity) or self.spin):
            return geometry
        turns = Rotation.from_rotvec(np.outer(self.times, [0, 0, self.spin]), degrees=True).as_matrix()
        vectors = geometry.shifted(-np.outer(self.times, self.velocity)).vectors @ turns
        return type(geometry)(vectors, geometry.detector_shape)

    def split(self, geometry: Geometry) -> list[NDArray[np.intp]]:
        """Each frame's views. Unless they are stated, a frame ends at a pause, or else when a source fires again."""
        if self.frames is not None:
            return [np.flatnonzero(self.frames == frame) for frame in np.unique(self.frames)]
        if self.times is None or len(self.times) < 2:
            return [np.arange(len(geometry))]
        order = np.argsort(self.times, kind="stable")
        gaps = np.diff(self.times[order])
        if (pauses := gaps > _PAUSE * np.median(gaps)).any():
            return np.split(order, np.flatnonzero(pauses) + 1)
        starts, fired = [], set[int]()
        for place, source in enumerate(geometry.sources()[order]):
            if source in fired:
                starts.append(place)
                fired.clear()
            fired.add(source)
        return np.split(order, starts)
