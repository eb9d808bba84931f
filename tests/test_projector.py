from itertools import product

import exact
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from diffnaf import Geometry, Grid, InputError, Projector

ANGLES = [0, 20, 45, 90, 133, 180, 227, 300]
WIDE = {"source_to_detector": 70, "pixel": 1.2, "detector_shape": (110, 130)}
FAR = {"source_to_axis": 1e7, "source_to_detector": 1e7 + 50}
GEOMETRIES = {
    "circle": exact.circle(ANGLES),
    "offset": exact.circle(ANGLES, offset=(9, -17)),
    "tilted": exact.turned(exact.circle(ANGLES, offset=(4, 6)), (35, -20, 10)),
    "along z": exact.turned(exact.circle(ANGLES), (90, 0, 0)),
    "rolled and yawed": exact.with_panels_turned(exact.circle(ANGLES), roll=30, yaw=20),
    "stationary": exact.stationary(),
    "source at the volume's edge": exact.circle(ANGLES, source_to_axis=30, **WIDE),
    "nearly parallel": exact.circle(ANGLES, pixel=1, **FAR),
    "detector inside the volume": exact.circle(ANGLES, source_to_detector=120, pixel=1),
    "coarse pixels": exact.circle(ANGLES, pixel=6, detector_shape=(13, 17)),
    "fine pixels": exact.circle(ANGLES[:3], pixel=0.4, detector_shape=(200, 250)),
}
FINE_GRID = Grid((75, 58, 66), (0.62, 0.75, 0.55), (0.5, -1, 0))
SLABS = {
    "nearly parallel": exact.circle([3, 20, 44, 45], pixel=0.3, detector_shape=(20, 31), **FAR),
    "8192 columns": exact.circle([3, 40], pixel=(1, 0.002), detector_shape=(5, 8192)),
    "8192 rows, nearly parallel": exact.circle([3, 40], pixel=(0.002, 1), detector_shape=(8192, 5), **FAR),
}


@pytest.fixture(scope="module")
def phantom():
    return torch.from_numpy(exact.values(FINE_GRID))


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_projections_match_exact_integrals(geometry, phantom):
    found = Projector(geometry, FINE_GRID)(phantom).numpy()
    expected = exact.line_integrals(geometry, rays_across=4)
    assert max(map(exact.relative_error, found, expected)) < 0.025
    assert found.sum((1, 2)) == pytest.approx(expected.sum((1, 2)), rel=0.005)


def assert_measures_a_slab(geometry):
    """The model is exact for a slab that every ray crosses, so only rounding is left."""
    rays = geometry.rays(*np.indices(geometry.detector_shape))
    grid = Grid((8, 64, 32), (1, 1.1, 0.9))
    found = Projector(geometry, grid)(torch.ones(grid.shape))
    np.testing.assert_allclose(found, 8 * np.linalg.norm(rays, axis=-1) / np.abs(rays[..., 0]), rtol=1e-4)


@pytest.mark.parametrize("geometry", SLABS.values(), ids=SLABS)
def test_rounding_is_small_for_far_sources_and_large_detectors(geometry):
    assert_measures_a_slab(geometry)


def assert_measures_seams():
    """The middle pixel's ray runs along a diagonal of the voxels, and so between two or three of the plan's faces."""
    grid, random = Grid(44, 1.0, (1, -2, 0)), np.random.default_rng(0)
    ball = [(0.02, (1, -2, 0.5), (20, 20, 20), (0, 0, 0))]
    volume = torch.from_numpy(exact.values(grid, ball))
    diagonals = np.array([way for way in product((-1, 0, 1), repeat=3) if np.count_nonzero(way) > 1])
    across = np.cross(diagonals, (0.3, 0.5, 0.9))
    steps = np.stack([across, np.cross(diagonals, across)], 1)
    steps /= np.linalg.norm(steps, axis=2, keepdims=True)
    for distance, shape in product((60, 200, 1e7), ((1, 1), (1, 3), (5, 5))):
        sources = distance * random.uniform(1, 2, (len(diagonals), 1)) * diagonals
        geometry = Geometry(np.concatenate([np.stack([sources, -diagonals], 1) + grid.centre, 1.5 * steps], 1), shape)
        np.testing.assert_allclose(Projector(geometry, grid)(volume), exact.line_integrals(geometry, ball), rtol=0.01)


def test_rays_on_a_seam_match_exact_integrals():
    assert_measures_seams()


def random_case(seed):
    """Anything goes: sources inside the volume, panels that miss it, single voxels and single pixels."""
    random = np.random.default_rng(seed)
    views = random.integers(1, 4)
    source = random.normal(size=(views, 3)) * random.choice([2, 10, 100])
    vectors = [source, random.normal(size=(views, 3)) * 5 - source, *random.normal(size=(2, views, 3)) * 2]
    geometry = Geometry(np.stack(vectors, 1), tuple(random.integers(1, 20, 2)))
    grid = Grid(random.integers(1, 20, 3), random.uniform(0.3, 2, 3), random.normal(size=3))
    volume, images = (torch.tensor(random.random(shape), dtype=torch.float32) for shape in (grid.shape, geometry.shape))
    return Projector(geometry, grid), volume, images


seeds = st.integers(0, 10**6)


@given(seeds)
def test_adjoint_is_exact(seed):
    projector, volume, images = random_case(seed)
    forward, back = (projector(volume).double() * images).sum(), (volume.double() * projector.adjoint(images)).sum()
    assert float(forward) == pytest.approx(float(back), rel=1e-4, abs=1e-6)


@given(seeds, st.sampled_from([1e-3, 0.01, 25.4, 1e3]))
def test_unit_of_length_and_origin_do_not_matter(seed, unit):
    projector, volume, _ = random_case(seed)
    geometry, grid, shift = projector.geometry, projector.grid, np.array([30, -7, 100])
    moved = Projector(
        Geometry((geometry.vectors + np.outer([1, 1, 0, 0], shift)) * unit, geometry.detector_shape),
        Grid(grid.shape, np.multiply(grid.voxel, unit), (grid.centre + shift) * unit),
    )
    torch.testing.assert_close(moved(volume / unit), projector(volume), rtol=1e-3, atol=1e-3)


@given(seeds)
def test_a_subset_of_views_projects_as_in_the_whole(seed):
    projector, volume, _ = random_case(seed)
    torch.testing.assert_close(projector[[-1, 0]](volume), projector(volume)[[-1, 0]], rtol=1e-4, atol=1e-5)


def test_gradients_match_finite_differences():
    projector = Projector(GEOMETRIES["tilted"][:2].resampled((5, 6)), Grid((3, 4, 2), 12.0))
    for function, shape in (projector, projector.grid.shape), (projector.adjoint, projector.geometry.shape):
        point = torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)

        def squared(tensor, function=function):
            return (function(tensor.float()).double() / 10) ** 2

        # Central differences are exact for a quadratic, so a long step can outweigh float32's rounding.
        assert torch.autograd.gradcheck(squared, point, eps=0.1, atol=1e-3, rtol=1e-3, nondet_tol=1e-5)
        assert torch.autograd.gradgradcheck(squared, point, eps=0.1, atol=1e-3, rtol=1e-3, nondet_tol=1e-5)


def test_wrong_shapes_and_types_are_refused():
    projector = Projector(GEOMETRIES["circle"], Grid(8))
    for tensor in torch.zeros(8, 8, 7), torch.zeros(8, 8, 8, dtype=torch.float64):
        with pytest.raises(InputError, match="float32 of shape"):
            projector(tensor)
