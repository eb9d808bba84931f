"""Phantoms known by what they are made of."""

import numpy as np
from scipy.spatial.transform import Rotation

from diffnaf.core.volume import Volume
from diffnaf.simulation.phantoms.canvas import Canvas, Solid, Values


def lattice(size: int, seed: int = 0, slices: int | None = None) -> Volume:
    """A printed infill of struts, walls or a gyroid, often inside a skin."""
    random, canvas = np.random.default_rng(seed), Canvas(size, slices)
    period, thickness = random.uniform(0.15, 0.45), random.uniform(0.05, 0.15)
    turn = Rotation.from_rotvec(random.normal(0, 1, 3) * random.integers(2, size=3)).as_matrix()
    cells = canvas.coordinates(turn / period, random.uniform(0, period, 3))
    if random.random() < 0.4:
        x, y, z = (2 * np.pi * along for along in cells)
        distance = np.abs(np.sin(x) * np.cos(y) + np.sin(y) * np.cos(z) + np.sin(z) * np.cos(x)) / 9
    else:
        x, y, z = (np.abs(along - np.round(along)) for along in cells)
        struts = np.sqrt(x * x + y * y + z * z - np.maximum(np.maximum(x, y), z) ** 2 + 1e-6) / 1.5
        distance = struts if random.random() < 0.5 else np.minimum(x, y)
    canvas.cover((thickness - distance) * period, 0.02)
    return _specimen(canvas, random)


def foam(size: int, seed: int = 0, slices: int | None = None) -> Volume:
    """Round pores, or a sponge of irregular ones."""
    random, canvas = np.random.default_rng(seed), Canvas(size, slices)
    pore = random.uniform(0.025, 0.08)
    if random.random() < 0.5:
        canvas.cover(2 * pore * (random.uniform(0.3, 1.2) - np.abs(canvas.noise(pore, random))), 0.02)
    else:
        canvas.values += 0.02
        half = np.multiply(canvas.values.shape, canvas.voxel / 2) + pore
        radii = pore * random.uniform(0.4, 1.8, int(random.uniform(0.15, 0.8) * half.prod() / pore**3))
        canvas.paint(Solid(0.0, random.uniform(-half, half), (radius,) * 3) for radius in radii)
    return _specimen(canvas, random)


def fibres(size: int, seed: int = 0, slices: int | None = None) -> Volume:
    """Roughly aligned rods in a lighter matrix."""
    random, canvas = np.random.default_rng(seed), Canvas(size, slices)
    radius, lean, scatter = random.uniform(0.012, 0.04), random.normal(0, 50, 3), random.uniform(2, 30)
    canvas.values += random.uniform(0, 0.012)
    half = np.multiply(canvas.values.shape, canvas.voxel / 2) + 0.1
    canvas.paint(
        Solid(0.02, random.uniform(-half, half), (radius, radius, 0.3), "cylinder", random.normal(lean, scatter))
        for _ in range(int(random.uniform(0.1, 0.5) * half.prod() / radius**2))
    )
    return _specimen(canvas, random)


def texture(size: int, seed: int = 0, slices: int | None = None) -> Volume:
    """Finely grained bodies with dense skins in a soft one, as of bones in flesh or inclusions in rock."""
    random, canvas = np.random.default_rng(seed), Canvas(size, slices)
    canvas.values += 0.01 * (1 + 0.08 * canvas.noise(0.04, random))
    size_of_body = random.uniform(0.08, 0.2)
    depth = 2 * size_of_body * (canvas.noise(size_of_body, random) - random.uniform(0.3, 1.2))
    grain = canvas.noise(random.uniform(0.005, 0.02), random)
    canvas.cover(depth, 0.03 * (1 + 0.2 * canvas.noise(0.05, random)))
    canvas.cover(depth - random.uniform(0.01, 0.06), (0.018 * (1 + random.uniform(0.1, 0.4) * grain)).clip(min=0))
    return _specimen(canvas, random)


def _specimen(canvas: Canvas, random: np.random.Generator) -> Volume:
    """Cut the material to a cylinder or a lump, and perhaps give it a skin."""
    x, y, z = canvas.coordinates(np.eye(3), random.uniform(-0.08, 0.08, 3))
    radial: Values = np.sqrt(x * x + y * y)
    if random.random() < 0.5:
        depth = np.minimum(random.uniform(0.5, 0.85) - radial, 0.8 - np.abs(z))
    else:
        depth = random.uniform(0.55, 0.75) + 0.08 * canvas.noise(0.25, random) - np.sqrt(radial**2 + z * z)
    if random.random() < 0.4:
        canvas.cover(random.uniform(0.02, 0.06) - depth, 0.02)
    canvas.cover(-depth, 0.0)
    return canvas.volume()
