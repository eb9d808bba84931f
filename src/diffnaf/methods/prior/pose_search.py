"""Find a prior's pose from nothing: many rough guesses, of which ever fewer are followed on ever finer grids."""

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial.transform import RigidTransform, Rotation

from diffnaf.core.geometry import Floats
from diffnaf.core.grid import Grid
from diffnaf.core.priors import Prior
from diffnaf.inverse.level import Level
from diffnaf.inverse.tv_fit import weight_for_noise
from diffnaf.inverse.variation import descend
from diffnaf.methods.prior.registration import Registration, registered
from diffnaf.runtime.progress import steps
from diffnaf.runtime.settings import Settings

_STAGES = ((16, 20, 3), (24, 8, 3), (48, 3, 3))  # the grid's size, the poses to follow, and the rounds for each
_FAST_STAGES = ((16, 12, 2), (24, 3, 3), (48, 1, 2))
_LAST_ROUNDS = 2
_TURNS, _POINTS = 2**12, 800  # every turn is then within about 12 degrees of one
_APART = np.radians(25)
_ITERATIONS = 30


def best_registration(prior: Prior, level: Level, settings: Settings) -> Registration:
    poses: list[RigidTransform] = []
    for size, count, rounds in _FAST_STAGES if settings.fast else _STAGES:
        shrink = max(max(level.grid.shape) / size, 1)
        coarse = Level(level.scan, level.grid.with_shape(np.ceil(np.divide(level.grid.shape, shrink))), level.device)
        poses = poses or _guesses(prior, coarse, count)
        tried = [
            registered(prior, poses[number], coarse.data, rounds)
            for number in steps(settings.progress, "Placing the prior", min(count, len(poses)))
        ]
        tried.sort(key=lambda each: each.misfit)
        poses = _distinct(RigidTransform.concatenate([each.pose for each in tried]), count)
    return registered(prior, poses[0], level.data, _LAST_ROUNDS)


def _guesses(prior: Prior, level: Level, count: int) -> list[RigidTransform]:
    """Its own pose, and the turns about its centre of mass with which it looks most like a rough volume."""
    from scipy.stats import qmc  # slow to import

    rough = descend(level.data, weight_for_noise(level.noise), range(_ITERATIONS)).volume.cpu().numpy()
    own = prior.box.with_size(max(rough.shape)).padded(2)
    values = prior.placed(RigidTransform.identity(), own)
    centre, own_centre = _centre_of_mass(rough, level.grid), _centre_of_mass(values, own)
    some = np.random.default_rng(0).permutation(rough.size)[:_POINTS]
    points, seen = level.grid.points()[some] - centre, gaussian_filter(rough, 1).ravel()[some]
    turns = Rotation.from_quat(qmc.MultivariateNormalQMC(np.zeros(4), rng=0).random(_TURNS))
    places = (points @ turns.as_matrix() + own_centre - own.corner) / own.voxel - 0.5
    turned = map_coordinates(gaussian_filter(values, 1), np.moveaxis(places, -1, 0), order=1)
    best = turns[np.argsort(-(turned @ seen) / (np.linalg.norm(turned, axis=1) + 1e-30))]
    poses = RigidTransform.from_components(centre - best.apply(own_centre), best)
    return [RigidTransform.identity(), *_distinct(poses, count - 1)]


def _distinct(poses: RigidTransform, count: int) -> list[RigidTransform]:
    """The first so many that are turned well apart."""
    turns, chosen = poses.rotation, list[RigidTransform]()
    is_open = np.ones(len(poses), bool)
    while is_open.any() and len(chosen) < count:
        chosen.append(poses[first := int(is_open.argmax())])
        is_open &= (turns * turns[first].inv()).magnitude() > _APART
    return chosen


def _centre_of_mass(values: np.ndarray, grid: Grid) -> Floats:
    masses = values.ravel().clip(min=0)
    return np.average(grid.points(), 0, masses) if masses.any() else np.array(grid.centre)
