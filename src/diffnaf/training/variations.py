"""New objects to scan, varied from few subjects."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

from diffnaf.core.grid import Grid
from diffnaf.core.volume import Volume
from diffnaf.simulation.phantoms.canvas import Canvas, Solid, Values

_WARP_KNOTS = 6


def random_slab(subject: Volume, grid: Grid, random: np.random.Generator, warp: float = 0.0) -> Tensor:
    """Part of the subject, turned and stretched, at twice the grid's resolution so that no fit is exact.

    `warp` is the size of a smooth random displacement, in half widths of the subject.
    """
    values, extent = torch.from_numpy(subject.values), subject.grid.extent
    pose = Rotation.from_euler("z", random.uniform(0, 2 * np.pi) * random.integers(2))
    pose *= Rotation.random(rng=random) if random.random() < 0.25 else Rotation.identity()
    stretch = random.uniform(0.85, 1.15, 3) * random.choice([-1, 1], 3) * random.uniform(0.9, 1.2)
    linear = pose.as_matrix() * stretch * grid.extent / grid.extent.max() * extent.max() / extent[:, None]

    # Centre the slab on a slice drawn by its mass, so that it is never empty.
    mass = subject.values.sum((0, 1), dtype=float)
    height = (2 * random.choice(len(mass), p=mass / mass.sum()) + 1) / len(mass) - 1
    affine = np.column_stack([linear[::-1, ::-1], [0.7 * height, 0, 0]])  # torch counts axes from the last
    points = affine_grid(torch.tensor(affine[None]).float(), [1, 1, *(2 * n for n in grid.shape)], align_corners=False)
    if warp:  # the same in every slice, so that what runs straight along the axis still does
        knots = torch.tensor(random.normal(0, warp, (1, 2, _WARP_KNOTS, _WARP_KNOTS))).float()
        points[..., 1:] += interpolate(knots, points.shape[1:3], mode="bicubic").movedim(1, -1)[:, :, :, None]
    slab = grid_sample(values[None, None], points, align_corners=False)[0, 0]
    return (slab / values.max()) ** random.uniform(0.8, 1.3)


def restyled(values: Values, random: np.random.Generator) -> Values:
    """A subject as another scanner or material might show it: sharper or softer, and with other contrasts."""
    if random.random() < 0.2:
        levels = np.cumsum([0, *random.exponential(1, 5)])
        values = np.interp(values, np.linspace(0, values.max(), len(levels)), levels).astype(np.float32)
    if random.random() < 0.1:  # cut out of its background, as by a threshold
        values = values * (values > random.uniform(0.3, 0.7) * (values**2).sum() / (values.sum() or 1))
    elif random.random() < 0.6:
        values = (values + random.uniform(-0.8, 1.5) * (values - gaussian_filter(values, 1.0))).clip(min=0)
    return values


def weathered(values: Values, random: np.random.Generator) -> Values:
    """A phantom with the uneven density that real objects have, and mostly with their soft edges."""
    if random.random() < 0.6:
        canvas = Canvas(*values.shape[1:])
        values = values * (1 + random.uniform(0, 0.05) * canvas.noise(10 ** random.uniform(-2, -0.7), random))
    if random.random() < 0.35:
        return values
    return gaussian_filter(values, random.uniform(0.3, 2.0) * random.uniform(0.7, 1.3) ** np.array([0, 0, 1]))


def with_inserts(values: Values, random: np.random.Generator) -> Values:
    """Small lesions and voids where there is matter, so that a refiner learns to keep them, and now and then metal."""
    canvas, typical = Canvas(*values.shape[1:]), float((values**2).sum() / values.sum())
    matter = np.argwhere(values[::4, ::4, ::4] > typical / 2) * 4
    if not len(matter):
        return values

    def insert(attenuation: float, largest: float, kind: str) -> Solid:
        centre = (random.choice(matter) + 0.5 - np.divide(values.shape, 2)) * canvas.voxel
        radii = canvas.voxel * random.uniform(2, largest) * random.uniform(0.7, 1.3, 3)
        return Solid(attenuation, centre, radii, kind, random.normal(0, 60, 3))

    lesions = [insert(random.uniform(-1, 1) * random.uniform(0.2, 1.2), 9, "ellipsoid") for _ in range(8)]
    metal = [insert(random.uniform(3, 10), 6, "cylinder") for _ in range(4 * (random.random() < 0.15))]
    return (values + typical * gaussian_filter(canvas.paint(lesions + metal).values, 0.6)).clip(min=0)


def with_flat_top(values: Values, random: np.random.Generator) -> Values:
    """With a level top. No ray of a circle runs along such a face, so only a prior can restore it."""
    slices = values.shape[2]
    depth = random.uniform(0.7, 0.97) * slices - np.arange(slices)
    return values * np.clip(depth / random.uniform(1, 3), 0, 1).astype(np.float32)
