"""Phantoms known by their shapes."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from diffnaf.core.geometry import Floats
from diffnaf.core.volume import Volume
from diffnaf.simulation.phantoms.canvas import Canvas, Solid

_TURN_TO_AXIS = np.array([[0, 90, 0], [90, 0, 0], [0, 0, 0]])  # takes a solid's own z to x, y or z


def head(size: int, seed: int = 0, slices: int | None = None) -> Volume:
    """A skull with sinuses, ventricles, lesions and a row of teeth. It is the same for every seed."""
    teeth = [
        Solid(0.06, (0.3 * np.sin(angle), 0.2 + 0.3 * np.cos(angle), -0.42), (0.04, 0.04, 0.09), "cylinder")
        for angle in np.linspace(-1.2, 1.2, 7)
    ]
    solids = [
        Solid(0.02, (0, 0, 0), (0.74, 0.92, 0.88)),
        Solid(0.045, (0, 0, 0), (0.69, 0.87, 0.83)),
        Solid(0.021, (0, -0.02, 0), (0.63, 0.79, 0.77)),
        Solid(0.01, (0.2, -0.05, 0.1), (0.1, 0.32, 0.2), turn=(10, 0, -18)),
        Solid(0.01, (-0.22, -0.05, 0.05), (0.14, 0.38, 0.24), turn=(0, 12, 18)),
        Solid(0.0, (0.16, 0.58, -0.05), (0.11, 0.09, 0.16)),
        Solid(0.0, (-0.12, 0.6, 0), (0.08, 0.1, 0.12)),
        Solid(0.03, (0.05, 0.3, 0.3), (0.16, 0.14, 0.18)),
        Solid(0.034, (-0.1, -0.58, 0), (0.07, 0.07, 0.07)),
        Solid(0.034, (0.1, -0.58, 0), (0.04, 0.04, 0.04)),
        Solid(0.055, (0.44, -0.2, 0), (0.04, 0.12, 0.2), "box", (0, 0, -20)),
    ]
    return Canvas(size, slices).paint([*solids, *teeth]).volume()


def solids(size: int, seed: int = 0, slices: int | None = None) -> Volume:
    """Random boxes, cylinders and ellipsoids, some of them hollow, set into one another."""
    random, count = np.random.default_rng(seed), 40
    parts = []
    for scale in np.geomspace(0.6, 0.05, count):
        centre, radii = random.uniform(-1, 1, 3) * (0.7 - scale), scale * random.uniform(0.4, 1, 3)
        kind = str(random.choice(["box", "cylinder", "ellipsoid"]))
        turn = random.normal(0, 60, 3) * random.integers(2)
        parts.append(
            Solid(random.choice([0, 0.01, 0.02, 0.02, 0.04]) * random.uniform(0.8, 1.2), centre, radii, kind, turn)
        )
        if random.random() < 0.3:
            parts.append(
                Solid(float(random.choice([0.0, 0.01])), centre, radii * random.uniform(0.6, 0.95), kind, turn)
            )
    return Canvas(size, slices).paint(parts).volume()


def machined(size: int, seed: int = 0, slices: int | None = None) -> Volume:
    """A casting of one metal, with bosses, ribs, pockets, bores and rings of bolt holes, and some denser inserts."""
    random = np.random.default_rng(seed)
    half = random.uniform(0.45, 0.8, 3)
    frame = Rotation.from_euler("z", random.uniform(0, 2 * np.pi) * random.integers(2))
    frame *= Rotation.random(rng=random) if random.random() < 0.3 else Rotation.identity()
    parts = [
        Solid(value, frame.apply(centre), radii, kind, (frame * _along(axis)).as_rotvec(degrees=True))
        for value, centre, radii, kind, axis in _features(half, random)
    ]
    canvas = Canvas(size, slices).paint(parts)
    if random.random() < 0.6:  # fillets
        metal = gaussian_filter(canvas.values.clip(max=0.02), size * random.uniform(0.003, 0.012))
        canvas.values = np.maximum((0.01 + 3 * (metal - 0.01)).clip(0, 0.02), canvas.values * (canvas.values > 0.021))
    return canvas.volume()


def shells(size: int, seed: int = 0, slices: int | None = None) -> Volume:
    """Thin, smoothly curved walls, as of vessels and pipes, some with a filling."""
    random, canvas = np.random.default_rng(seed), Canvas(size, slices)
    for scale in np.geomspace(0.8, 0.2, random.integers(2, 6)):
        centre, radii = random.uniform(-1, 1, 3) * (0.85 - scale) * [1, 1, 0.5], scale * random.uniform(0.6, 1, 3)
        x, y, z = canvas.coordinates(Rotation.random(rng=random).as_matrix() / radii, centre)
        level = np.sqrt(x * x + y * y + z * z) + random.uniform(0, 0.12) * canvas.noise(scale / 3, random) - 1
        depth = level / np.sqrt(sum(slope**2 for slope in np.gradient(level, canvas.voxel)) + 1e-6)
        if random.random() < 0.25:
            canvas.values[depth < 0] = random.uniform(0, 0.01)
        half_wall = max(random.uniform(0.005, 0.03), canvas.voxel / 2)
        canvas.cover(half_wall - np.abs(depth), random.uniform(0.015, 0.03))
    return canvas.volume()


def _along(axis: int) -> Rotation:
    return Rotation.from_rotvec(_TURN_TO_AXIS[axis], degrees=True)


def _features(half: Floats, random: np.random.Generator) -> Iterator[tuple[float, Floats, Floats, str, int]]:
    """Attenuation, centre, radii, kind and axis, in the order of making."""
    yield 0.02, np.zeros(3), half * 0.85, str(random.choice(["box", "box", "cylinder"])), 2
    for scale in np.geomspace(0.4, 0.08, random.integers(10, 40)):
        centre, axis = random.uniform(-1, 1, 3) * half * (1 - scale), int(random.integers(3))
        radius, length = scale * random.uniform(0.3, 0.8), random.uniform(0.1, 0.5)
        match random.choice(["boss", "rib", "pocket", "pocket", "bore", "bore", "bolts", "insert"]):
            case "boss":
                yield 0.02, centre, np.array([radius, radius, length]), "cylinder", axis
                yield 0.0, centre, np.array([radius, radius, 2 * length]) * random.uniform(0.5, 0.85), "cylinder", axis
            case "rib":
                yield 0.02, centre, np.array([length, scale, random.uniform(0.012, 0.05)]), "box", axis
            case "pocket":
                yield 0.0, centre, scale * random.uniform(0.3, 1.2, 3), str(random.choice(["box", "ellipsoid"])), axis
            case "bore":
                yield 0.0, centre, np.array([radius, radius, 2 * length]), "cylinder", axis
            case "bolts":
                for angle in np.linspace(0, 2 * np.pi, random.integers(3, 9), endpoint=False):
                    offset = _along(axis).apply([scale * np.cos(angle), scale * np.sin(angle), 0])
                    yield 0.0, centre + offset, np.array([radius / 4, radius / 4, length]), "cylinder", axis
            case _:
                radii = np.array([radius / 2, radius / 2, length * random.uniform(0.1, 0.6)])
                yield random.uniform(0.028, 0.06), centre, radii, "cylinder", axis
                yield 0.0, centre, radii * [0.7, 0.7, 1.1] * random.uniform(0.05, 1), "cylinder", axis
