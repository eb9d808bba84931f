"""Which changes to a geometry the views could show at all."""

import numpy as np
from scipy.spatial.transform import Rotation

from diffnaf.calibration.moves import Move
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.grid import Grid
from diffnaf.inverse.level import CoarseLevel

_PROBE_IN_VOXELS = 0.25
# Of what a plain shift of the same length does to the views. A parameter of them all may take up a flaw of them all.
_LEAST_EFFECT, _LEAST_SHARED_EFFECT = 0.02, 0.05
_LEAST_OWN_EFFECT = 0.1  # of a parameter's whole effect; an offset has that much on an arc of about 90 degrees


def shown_part(level: CoarseLevel, nominal: Geometry, move: Move) -> Floats:
    """[group, parameter, parameter]: projections onto the changes that alter the measured views in a way of their own.

    A fit's views will not do. They also change as rays leave its grid, or stop meeting those of other views, and it
    would use that freedom to absorb any flaw.
    """
    images, stated, grid = level.scan.line_integrals, level.geometry_for(nominal), level.grid
    # How fast each image changes down and across. Under three pixels do not tell that from their own gains.
    slopes = np.stack([np.gradient(images, axis=n) if images.shape[n] > 2 else 0 * images for n in (1, 2)], -1)
    slopes = (slopes * (level.scan.weights > 0)[..., None]).reshape(len(images), -1, 2)
    pixels, probe = np.indices(stated.detector_shape).reshape(2, -1), _PROBE_IN_VOXELS * grid.voxel[0]
    points = stated.source[:, None] + stated.locate([grid.centre])[2][..., None] * stated.rays(*pixels)

    def effects_of(geometries: list[Geometry]) -> Floats:
        """[view, geometry, pixel], for an object that lies at the depth of the grid's centre."""
        shifts = (np.stack(moved.locate(points)[:2], -1) - pixels.T for moved in geometries)
        return np.stack([(slopes * shift).sum(-1) / probe for shift in shifts], 1)

    changes = probe * np.eye(move.parameters)[:, None].repeat(len(nominal), 1)
    effects = effects_of([level.geometry_for(move.apply(nominal, change)) for change in changes])
    count = move.groups.max() + 1
    information, least = np.zeros((count, move.parameters, move.parameters)), np.zeros((count, 1))
    np.add.at(information, move.groups, effects @ effects.mT)
    bar = _LEAST_SHARED_EFFECT if count == 1 else _LEAST_EFFECT
    np.add.at(least[:, 0], move.groups, np.square(bar * slopes / stated.pitch_at(grid.centre)).sum((1, 2)))
    free = np.diagonal(information, axis1=1, axis2=2) > least
    if count == 1:  # among several groups, the move's own restraint takes out what only moves the object
        free &= _own_shares(effects, effects_of(_rigid_motions(stated, grid, probe))) > _LEAST_OWN_EFFECT
    strengths, ways = np.linalg.eigh(information * free[:, None] * free[..., None])
    shown = strengths > least
    projections = free[..., None] * (ways * shown[:, None]) @ ways.mT
    return np.where(shown.all(1)[:, None, None], np.eye(move.parameters), projections)


def _own_shares(effects: Floats, others: Floats) -> Floats:
    """How much of each effect no mixture of the others has."""
    effects, others = (np.moveaxis(each, 1, -1).reshape(-1, each.shape[1]) for each in (effects, others))
    rest = effects - others @ np.linalg.lstsq(others, effects, _LEAST_EFFECT)[0]
    return np.linalg.norm(rest, axis=0) / np.linalg.norm(effects, axis=0).clip(min=1e-30)


def _rigid_motions(geometry: Geometry, grid: Grid, length: float) -> list[Geometry]:
    """The scanner shifted, or turned so that the grid's faces move, by this length along each axis."""
    turns = Rotation.from_rotvec(np.eye(3) * 2 * length / np.median(grid.extent)).as_matrix()
    about_centre = geometry.shifted(np.negative(grid.centre)).vectors
    turned = [Geometry(about_centre @ turn.T, geometry.detector_shape).shifted(grid.centre) for turn in turns]
    return [*(geometry.shifted(step) for step in length * np.eye(3)), *turned]
