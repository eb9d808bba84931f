"""Made-up objects, 100 mm across, with attenuation like that of water, plastics and bone."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from diffnaf.grid import Grid
from diffnaf.volume import Volume

_SIDE_MM = 100.0


@dataclass(frozen=True)
class _Solid:
    """Lengths run from -1 to 1 across the phantom. `turn` is a rotation vector in degrees."""

    attenuation: float
    centre: ArrayLike
    radii: ArrayLike
    kind: str = "ellipsoid"
    turn: ArrayLike = (0, 0, 0)


def head(size: int, seed: int = 0) -> Volume:
    """A skull with sinuses, ventricles, lesions and a row of teeth. It is the same for every seed."""
    teeth = [
        _Solid(0.06, (0.3 * np.sin(angle), 0.2 + 0.3 * np.cos(angle), -0.42), (0.04, 0.04, 0.09), "cylinder")
        for angle in np.linspace(-1.2, 1.2, 7)
    ]
    solids = [
        _Solid(0.02, (0, 0, 0), (0.74, 0.92, 0.88)),
        _Solid(0.045, (0, 0, 0), (0.69, 0.87, 0.83)),
        _Solid(0.021, (0, -0.02, 0), (0.63, 0.79, 0.77)),
        _Solid(0.01, (0.2, -0.05, 0.1), (0.1, 0.32, 0.2), turn=(10, 0, -18)),
        _Solid(0.01, (-0.22, -0.05, 0.05), (0.14, 0.38, 0.24), turn=(0, 12, 18)),
        _Solid(0.0, (0.16, 0.58, -0.05), (0.11, 0.09, 0.16)),
        _Solid(0.0, (-0.12, 0.6, 0), (0.08, 0.1, 0.12)),
        _Solid(0.03, (0.05, 0.3, 0.3), (0.16, 0.14, 0.18)),
        _Solid(0.034, (-0.1, -0.58, 0), (0.07, 0.07, 0.07)),
        _Solid(0.034, (0.1, -0.58, 0), (0.04, 0.04, 0.04)),
        _Solid(0.055, (0.44, -0.2, 0), (0.04, 0.12, 0.2), "box", (0, 0, -20)),
    ]
    return _paint([*solids, *teeth], size)


def solids(size: int, seed: int = 0) -> Volume:
    """Random boxes, cylinders and ellipsoids, some of them hollow, set into one another."""
    random, count = np.random.default_rng(seed), 40
    parts = []
    for scale in np.geomspace(0.6, 0.05, count):
        centre, radii = random.uniform(-1, 1, 3) * (0.7 - scale), scale * random.uniform(0.4, 1, 3)
        kind = str(random.choice(["box", "cylinder", "ellipsoid"]))
        turn = random.normal(0, 60, 3) * random.integers(2)
        parts.append(
            _Solid(random.choice([0, 0.01, 0.02, 0.02, 0.04]) * random.uniform(0.8, 1.2), centre, radii, kind, turn)
        )
        if random.random() < 0.3:
            parts.append(_Solid(random.choice([0, 0.01]), centre, radii * random.uniform(0.6, 0.95), kind, turn))
    return _paint(parts, size)


PHANTOMS: dict[str, Callable[[int, int], Volume]] = {"head": head, "solids": solids}


def _paint(parts: Iterable[_Solid], size: int) -> Volume:
    """Later solids replace earlier ones."""
    values, axis = np.zeros((size,) * 3, np.float32), Grid(size, 2 / size).axes()[0]
    for part in parts:
        rotation, centre = Rotation.from_rotvec(part.turn, degrees=True).as_matrix(), np.asarray(part.centre)
        reach = np.abs(rotation) @ part.radii
        box = tuple(slice(*np.searchsorted(axis, ends)) for ends in zip(centre - reach, centre + reach, strict=True))
        x, y, z = np.ix_(*((axis[span] - middle).astype(np.float32) for span, middle in zip(box, centre, strict=True)))
        u, v, w = ((a * x + b * y + c * z) ** 2 for a, b, c in (rotation / part.radii).T.tolist())
        radial = np.maximum(u, v) if part.kind == "box" else u + v
        values[box][(radial + w if part.kind == "ellipsoid" else np.maximum(radial, w)) <= 1] = part.attenuation
    return Volume(values, Grid(size, _SIDE_MM / size))
