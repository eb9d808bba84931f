"""Which spot is which bead: the spots' rays meet in points, and the phantom is laid onto those."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import RigidTransform, Rotation

from diffnaf.calibration.bead_fit import shadows
from diffnaf.core.arrays import every_nth
from diffnaf.core.geometry import Floats, Geometry

_MOST_VIEWS, _PAIRS_OF_VIEWS = 24, 8
_TRIANGLES, _POSES_PER_TRIANGLE, _POSES_REFINED = 24, 200, 100
_BY_CHANCE = 0.5  # of the best support
_AS_GOOD = 0.5  # beads


def triangulated(geometry: Geometry, spots: Sequence[Floats], reach: float) -> tuple[Floats, float]:
    """The points that show as spots in the most views, and their support. Rays may miss by `reach` mm."""
    some = every_nth(len(geometry), _MOST_VIEWS)
    geometry, spots = geometry[some], spots[some]
    rays = [_unit(geometry[view : view + 1].rays(*each.T)[0]) for view, each in enumerate(spots)]
    beams = _unit(geometry.centre - geometry.source)
    pairs = [*enumerate(np.abs(beams @ beams.T).argmin(1))][every_nth(len(geometry), _PAIRS_OF_VIEWS)]
    points = np.concatenate([_crossings(geometry.source[[a, b]], rays[a], rays[b], reach) for a, b in pairs])
    support = np.zeros(len(points))
    for source, directions in zip(geometry.source, rays, strict=True):
        offsets = points - source
        squared_misses = np.square(offsets).sum(1) - np.square(offsets @ directions.T).max(1, initial=0)
        support += (1 - np.sqrt(squared_misses.clip(min=0)) / reach).clip(min=0)
    best, total, least = list[Floats](), 0.0, _BY_CHANCE * support.max(initial=0)
    while len(best) < max(map(len, spots)) and (support > least).any():
        best.append(points[support.argmax()])
        total += support.max()
        support[np.linalg.norm(points - best[-1], axis=1) < 2 * reach] = 0
    return np.reshape(best, (-1, 3)), total


def _crossings(sources: Floats, first: Floats, second: Floats, reach: float) -> Floats:
    """Where a ray from one source passes within reach of one from the other."""
    gap, cosines = sources[1] - sources[0], first @ second.T
    along_first = ((first @ gap)[:, None] - cosines * (second @ gap)) / (1 - cosines**2).clip(min=1e-9)
    along_second = cosines * along_first - second @ gap
    one, other = sources[0] + along_first[..., None] * first[:, None], sources[1] + along_second[..., None] * second
    return ((one + other) / 2)[(np.linalg.norm(one - other, axis=2) < reach) & (along_first > 0)]


def phantom_pose(beads: Floats, points: Floats, reach: float) -> RigidTransform | None:
    """What takes the most points to within `reach` of a bead. Of a symmetric phantom's poses, the least turned."""
    if len(points) < 3:
        return None
    random, apart, tree = np.random.default_rng(0), cdist(beads, beads), KDTree(beads)
    likely = 1 / np.arange(3, len(points) + 3)  # the last points may be chance crossings
    corners = [random.choice(points, 3, False, likely / likely.sum()) for _ in range(_TRIANGLES)]
    alike = [_congruent(apart, cdist(each, each), reach) for each in corners]
    if not (counts := np.array([len(each) for each in alike])).any():
        return None
    poses = _aligning(np.repeat(corners, counts, 0), beads[np.concatenate(alike)], np.ones((counts.sum(), 3)))
    for _ in range(4):
        misses, nearest = tree.query(points @ poses.rotation.as_matrix().mT + poses.translation[:, None])
        closeness = (1 - (misses / reach) ** 2).clip(min=1e-9)
        best = np.argsort(-closeness.sum(1))[:_POSES_REFINED]
        poses, scores = _aligning(points[None], beads[nearest[best]], closeness[best]), closeness[best].sum(1)
    # Upright comes first, since a helix that is turned by half a turn is no nearer than one on its head.
    turns = poses.rotation.magnitude() + np.pi * (poses.rotation.as_matrix()[:, 2, 2] < 0.5)
    return poses[int(np.where(scores > scores[0] - _AS_GOOD, turns, np.inf).argmin())]


def _congruent(apart: Floats, sides: Floats, reach: float) -> np.ndarray:
    """[triangle, 3]: the beads whose distances are most like these."""
    first, second = np.nonzero((np.abs(apart - sides[0, 1]) < reach) & (apart > 0))
    errors = np.hypot(apart[first] - sides[0, 2], apart[second] - sides[1, 2])
    errors = np.hypot(errors, apart[first, second, None] - sides[0, 1])
    pair, third = np.nonzero(errors < 2 * reach)
    return np.column_stack([first[pair], second[pair], third])[np.argsort(errors[pair, third])[:_POSES_PER_TRIANGLE]]


def _aligning(points: Floats, targets: Floats, weights: Floats) -> RigidTransform:
    """Kabsch's fit, for each set of [set, point, 3]."""
    weights = (weights / weights.sum(1, keepdims=True))[..., None]
    start, end = ((weights * each).sum(1, keepdims=True) for each in (points, targets))
    left, _, right = np.linalg.svd((weights * (targets - end)).mT @ (points - start))
    left[..., 2] *= np.linalg.det(left @ right)[:, None]
    turns = left @ right
    return RigidTransform.from_components((end - start @ turns.mT)[:, 0], Rotation.from_matrix(turns))


def nearest_spots(geometry: Geometry, spots: Sequence[Floats], beads: Floats, reach: float) -> tuple[Floats, Floats]:
    """[view, bead, row or column], and deviations that are infinite unless spot and bead are each other's nearest."""
    expected = shadows(geometry, beads)
    found, deviations = expected.copy(), np.full(expected.shape[:2], np.inf)
    furthest = reach / geometry.pitch_at(beads.mean(0)).mean()
    for view, each in enumerate(spots):
        if len(each):
            apart = cdist(expected[view], each)
            nearest = apart.argmin(1)
            found[view] = each[nearest]
            deviations[view, (apart.argmin(0)[nearest] == np.arange(len(beads))) & (apart.min(1) < furthest)] = 1
    return found, deviations


def _unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
