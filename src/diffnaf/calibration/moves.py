"""The ways in which a geometry may be wrong."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from diffnaf.core.field_of_view import field_of_view
from diffnaf.core.geometry import Floats, Geometry, fit_orbit
from diffnaf.core.layouts import TurntableGeometry

_FULL_TURN, _QUARTER_TURN = 0.1, 0.9  # the length of the mean of the views' directions
_FURTHEST_ALONG = 3  # in deviations of the errors across the beam, since the views show little of it


@dataclass(frozen=True)
class Move:
    """`apply` takes a geometry and [view, parameter] amounts. Views in one of the `groups` have the same amounts.

    One unit of each parameter shifts the object's shadow by about 1 mm at the object. `restrain` keeps the
    [group, parameter] amounts from wandering where the views hardly show them. Without `shifts_shadows`, a move
    shows only by parallax.
    """

    apply: Callable[[Geometry, Floats], Geometry]
    parameters: int
    groups: NDArray[np.intp]
    describe: Callable[[Floats], str] = str
    restrain: Callable[[Floats], Floats] = np.asarray
    shifts_shadows: bool = True


def axis_move(geometry: Geometry, offset: bool, roll: bool) -> Move:
    """The centre of rotation slides sideways, and the axis leans. A parameter that is not free does nothing."""
    mm, degrees = _panel_units(geometry) * (offset, roll)
    axis = _axis(geometry)[1]

    def apply(views: Geometry, amounts: Floats) -> Geometry:
        return views.with_panels_moved(-mm * amounts[:, :1] * _sideways(views, axis)).rolled(degrees * amounts[0, 1])

    def describe(amounts: Floats) -> str:
        return (
            f"Calibration moved the centre of rotation by {mm * amounts[0, 0]:+.3g} mm on the detector, and the "
            f"roll by {degrees * amounts[0, 1] + 0:+.3g} degrees."
        )

    return Move(apply, 2, np.zeros(len(geometry), np.intp), describe)


def source_move(geometry: Geometry) -> Move:
    """Each source on its own: along its beam, and two ways across it."""
    centre, groups = field_of_view(geometry).centre, geometry.sources()
    rays = geometry.source - centre
    frames = np.linalg.svd(rays[:, None])[2]
    frames[:, 0] = rays / np.linalg.norm(rays, axis=1, keepdims=True)
    mm = 1 / max(abs(1 - float(np.median(geometry.locate([centre])[2]))), 0.1)

    def describe(amounts: Floats) -> str:
        lengths = mm * np.linalg.norm(amounts, axis=1)
        return (
            f"Calibration moved the sources by {lengths.mean():.2g} mm on average, and source {lengths.argmax() + 1} "
            f"most, by {lengths.max():.2g} mm."
        )

    def apply(views: Geometry, amounts: Floats) -> Geometry:
        return views.with_sources_moved(mm * (amounts[:, None] @ frames)[:, 0])

    # The patterns that only shift the object, or scale it.
    own = frames[np.unique(groups, return_index=True)[1]]
    hidden = np.concatenate([own, np.broadcast_to(np.eye(3)[:, :1], (len(own), 3, 1))], 2)

    def restrain(amounts: Floats) -> Floats:
        furthest = _FURTHEST_ALONG * amounts[:, 1:].std()
        amounts = np.column_stack([amounts[:, 0].clip(-furthest, furthest), amounts[:, 1:]])
        return _without(hidden, amounts)

    return Move(apply, 3, groups, describe, restrain)


def panel_move(geometry: Geometry) -> Move:
    """Each fixed panel on its own: down, across and along its normal, and turned about those three."""
    (mm, degrees), groups = _panel_units(geometry), geometry.panels()
    turn = np.radians(degrees)
    # Out of its plane, a panel changes the shadow only as far as the rays slant.
    lever = float(np.median(geometry.detector_distance)) * turn / mm
    units = np.array([[mm, mm, mm * lever], [turn * lever, turn * lever, turn]])

    def apply(views: Geometry, amounts: Floats) -> Geometry:
        shifts, turns = (units * amounts.reshape(-1, 2, 3) @ _panel_frames(views)).swapaxes(0, 1)
        steps = views.vectors[:, 2:] @ Rotation.from_rotvec(turns).as_matrix().mT
        tilted = type(views)(np.concatenate([views.vectors[:, :2], steps], 1), views.detector_shape)
        return tilted.with_panels_moved(shifts)

    def describe(amounts: Floats) -> str:
        shift, angle = np.linalg.norm(units * amounts.reshape(-1, 2, 3), axis=2).max(0)
        return f"Calibration moved the panels by up to {shift:.2g} mm and {np.degrees(angle):.2g} degrees."

    # The patterns that only shift the object, tip it or scale it.
    frames = _panel_frames(geometry)[np.unique(groups, return_index=True)[1]]
    hidden = np.zeros((len(frames), 6, 7))
    hidden[:, :2, :3], hidden[:, 5, 3:6], hidden[:, 2, 6] = frames[:, :2], frames[:, 2], 1
    return Move(apply, 6, groups, describe, lambda amounts: _without(hidden, amounts))


def wobble_move(geometry: Geometry) -> Move:
    """Each view's shadow on its own, down and across, as when a turntable runs out."""
    whole = view_move(geometry)

    def with_no_roll(amounts: Floats) -> Floats:
        return np.pad(amounts, ((0, 0), (0, 1)))

    def describe(amounts: Floats) -> str:
        return f"Calibration took out a wobble of {np.sqrt(np.square(amounts).sum(1).mean()):.2g} mm at the object."

    return Move(
        lambda views, amounts: whole.apply(views, with_no_roll(amounts)),
        2,
        whole.groups,
        describe,
        lambda amounts: whole.restrain(with_no_roll(amounts))[:, :2],
    )


def view_move(geometry: Geometry) -> Move:
    """Each view's panel on its own: down, across, and about its middle."""
    mm, degrees = _panel_units(geometry)

    def apply(views: Geometry, amounts: Floats) -> Geometry:
        return views.with_panels_moved(mm * (amounts[:, None, :2] @ views.unit_steps)[:, 0]).rolled(
            degrees * amounts[:, 2]
        )

    # The patterns that only shift the object, or tip it.
    frames, hidden = _panel_frames(geometry), np.zeros((len(geometry), 3, 6))
    hidden[:, :2, :3], hidden[:, 2, 3:] = frames[:, :2], frames[:, 2]
    return Move(apply, 3, np.arange(len(geometry)), restrain=lambda amounts: _without(hidden, amounts))


def _panel_frames(geometry: Geometry) -> Floats:
    """[view, 3, 3]: unit vectors down, across, and along the normal."""
    normals = np.cross(geometry.column_step, geometry.row_step) / geometry.pixel_area[:, None]
    return np.concatenate([geometry.unit_steps, normals[:, None]], 1)


def _panel_units(geometry: Geometry) -> Floats:
    """The mm on the detector, and the degrees of roll, that move the object's shadow by about 1 mm at the object."""
    at_object = geometry.pitch_at(field_of_view(geometry).centre).mean()
    return np.array([np.median(geometry.pitch), np.degrees(3 / max(geometry.detector_shape))]) / at_object


def _without(patterns: Floats, amounts: Floats) -> Floats:
    return amounts - patterns @ np.linalg.lstsq(patterns.reshape(amounts.size, -1), amounts.ravel(), 1e-3)[0]


def reversed_rotation(geometry: Geometry) -> Geometry:
    """Each view at the negative of its angle. Where only vectors were stated, the first view's angle is 0."""
    return turned(geometry, -2 * angles_of(geometry))


def reversed_in_place(geometry: Geometry) -> Geometry:
    """`reversed_rotation`, turned so that an arc keeps its place. It fits as well, and the present grid serves it."""
    middle = 0 if is_full_turn(geometry) else np.angle(_mean_direction(geometry))
    return turned(geometry, 2 * (middle - angles_of(geometry)))


def is_full_turn(geometry: Geometry) -> bool:
    return abs(_mean_direction(geometry)) < _FULL_TURN


def is_short_arc(geometry: Geometry) -> bool:
    return abs(_mean_direction(geometry)) > _QUARTER_TURN


def _mean_direction(geometry: Geometry) -> complex:
    return complex(np.exp(1j * angles_of(geometry)).mean())


def angles_of(geometry: Geometry) -> Floats:
    """In radians, but for half a turn that all may share. The panels tell them, since the axis may lie aside."""
    axis = _axis(geometry)[1]
    across = _sideways(geometry, axis)
    zero = np.array([1.0, 0, 0]) if isinstance(geometry, TurntableGeometry) else across[0]
    return np.arctan2(np.cross(zero, across) @ axis, across @ zero)


def turned(geometry: Geometry, radians: Floats) -> Geometry:
    """Each view about the axis."""
    centre, axis = _axis(geometry)
    turns = Rotation.from_rotvec(radians[:, None] * axis).as_matrix()
    return type(geometry)(geometry.shifted(-centre).vectors @ turns.mT, geometry.detector_shape).shifted(centre)


def mirrored_height(geometry: Geometry) -> Geometry:
    """The central plane lands as far to the other side of the detector's middle. The field of view keeps its place."""
    centre, axis = _axis(geometry)
    rises = np.outer((geometry.centre - geometry.source) @ axis, axis)
    return geometry.with_panels_moved(-2 * rises).shifted(2 * rises * geometry.locate([centre])[2])


def _sideways(geometry: Geometry, axis: Floats) -> Floats:
    """[view, 3]: across the axis on each panel, the way in which the column number, or else the row number, grows."""
    across = np.cross(np.cross(geometry.column_step, geometry.row_step), axis)
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    along_steps = geometry.unit_steps[0] @ across[0]
    return across * np.sign(along_steps[np.abs(along_steps).argmax()])


def _axis(geometry: Geometry) -> tuple[Floats, Floats]:
    """A point on it, and its direction. A helix is taken to be about z."""
    orbit = None if isinstance(geometry, TurntableGeometry) else fit_orbit(geometry)  # a gentle helix fits a tilted one
    return (np.zeros(3), np.array([0.0, 0, 1])) if orbit is None else (orbit.centre, orbit.axis)
