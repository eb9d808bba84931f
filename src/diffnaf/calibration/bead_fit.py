"""Fit a scanner's parts, and the phantom's place among them, to the beads' shadows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import RigidTransform, Rotation

from diffnaf.core.arrays import deviation
from diffnaf.core.geometry import Floats, Geometry

# How far each is likely to be off: turns in radians, and shifts over the distance from source to detector.
_PART, _WOBBLE, _PHANTOM = 0.01, 0.002, 1.0
_STEP = 1e-7
_ROUNDS = 6
_CAUCHY = 3.0  # deviations
_FINEST = 1e-3  # pixels


@dataclass
class _Part:
    """Views in one of the `groups` share its [group, parameter] `amounts`. `move` takes vectors and each view's."""

    move: Callable[[Floats, Floats], Floats]
    groups: NDArray[np.intp]
    likely: float
    amounts: Floats


class BeadFit:
    """A turntable has one source and one panel, and wobbles. In other scanners, each source and panel is free.

    What the beads do not determine stays as `stated`. `pose` roughly takes its frame to theirs.
    """

    def __init__(self, stated: Geometry, beads: Floats, pose: RigidTransform, is_turntable: bool) -> None:
        self._stated, self._beads, self._pose = stated, beads, pose
        self._length, self._middle = np.median(stated.detector_distance), pose.inv().apply(beads.mean(0))
        each, every = np.arange(len(stated)), np.zeros(len(stated), np.intp)
        # A turntable's parts move alike in each view's own frame.
        own = np.concatenate([stated.unit_steps, np.cross(*stated.unit_steps.swapaxes(0, 1))[:, None]], 1)
        self._frames = own if is_turntable else np.eye(3)

        def part(move: Callable[[Floats, Floats], Floats], count: int, groups: np.ndarray, likely: float) -> _Part:
            return _Part(move, groups, likely, np.zeros((groups.max() + 1, count)))

        self._hardware = [
            part(self._source_moved, 3, every if is_turntable else stated.sources(), _PART),
            part(self._panel_moved, 6, every if is_turntable else stated.panels(), _PART),
        ]
        self._phantom = [part(self._both_moved, 6, every, _PHANTOM)]
        self._parts = self._hardware + [part(self._both_moved, 6, each, _WOBBLE)] * is_turntable + self._phantom

    def geometry(self) -> Geometry:
        """In the beads' frame."""
        turned = self._moved(self._parts) @ self._pose.rotation.as_matrix().T
        return Geometry(turned, self._stated.detector_shape).shifted(self._pose.translation)

    def leave_out_wobble(self) -> None:
        """No other scan would repeat it."""
        self._parts = self._hardware + self._phantom

    def hardware(self) -> Geometry:
        """In the stated frame, as nearly as the parts' moves allow."""
        return Geometry(self._moved(self._hardware), self._stated.detector_shape)

    def fit(self, found: Floats, deviations: Floats) -> None:
        """To [view, bead, row or column] pixels, by Gauss-Newton steps with Cauchy's loss.

        Only the ratios of their deviations count, and an infinite one leaves a bead out.
        """
        used = np.isfinite(deviations)
        if not used.any():
            return
        deviations = np.hypot(deviations[used], np.median(deviations[used]))[:, None]
        prior = np.concatenate([np.full(part.amounts.size, part.likely**-2) for part in self._parts])
        slopes = self._jacobian(used)  # the moves are small, so it hardly changes
        for _ in range(_ROUNDS):
            errors = (found - shadows(self.geometry(), self._beads))[used]
            scales = np.maximum(deviations * deviation(errors / deviations), _FINEST)
            weights = scales**-2 / (1 + np.square(errors / scales / _CAUCHY).sum(1, keepdims=True))
            weighted = slopes.T * weights.repeat(2)
            amounts = np.concatenate([part.amounts.ravel() for part in self._parts])
            normal = (weighted @ slopes + sparse.diags_array(prior)).tocsc()
            step = spsolve(normal, weighted @ errors.ravel() - prior * amounts)
            for part in self._parts:
                change, step = np.split(step, [part.amounts.size])
                part.amounts += change.reshape(part.amounts.shape)

    def _jacobian(self, used: np.ndarray) -> sparse.csr_array:
        """No view is in two of a part's groups, so one difference serves them all."""
        before, views, blocks = shadows(self.geometry(), self._beads)[used], used.nonzero()[0].repeat(2), []
        for part in self._parts:
            amounts, changes = part.amounts, []
            for step in _STEP * np.eye(count := amounts.shape[1]):
                part.amounts = amounts + step
                changes.append((shadows(self.geometry(), self._beads)[used] - before).ravel() / _STEP)
            part.amounts = amounts
            places = np.arange(len(views)).repeat(count), (count * part.groups[views, None] + np.arange(count)).ravel()
            blocks.append(sparse.coo_array((np.transpose(changes).ravel(), places), (len(views), amounts.size)))
        return sparse.hstack(blocks, "csr")

    def _moved(self, parts: list[_Part]) -> Floats:
        vectors = self._stated.vectors
        for part in parts:
            vectors = part.move(vectors.copy(), part.amounts[part.groups])
        return vectors

    def _source_moved(self, vectors: Floats, amounts: Floats) -> Floats:
        vectors[:, :1] += self._length * amounts[:, None] @ self._frames
        return vectors

    def _panel_moved(self, vectors: Floats, amounts: Floats) -> Floats:
        shifts, turns = (amounts.reshape(-1, 2, 3) @ self._frames).swapaxes(0, 1)
        vectors[:, 1] += self._length * shifts
        vectors[:, 2:] = vectors[:, 2:] @ Rotation.from_rotvec(turns).as_matrix().mT
        return vectors

    def _both_moved(self, vectors: Floats, amounts: Floats) -> Floats:
        vectors[:, :2] -= self._middle
        vectors = vectors @ Rotation.from_rotvec(amounts[:, 3:]).as_matrix().mT
        vectors[:, :2] += self._middle + self._length * amounts[:, None, :3]
        return vectors


def shadows(geometry: Geometry, points: Floats) -> Floats:
    """[view, point, row or column]"""
    return np.stack(geometry.locate(points)[:2], -1)
