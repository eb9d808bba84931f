from functools import partial

import exact
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from diffnaf import Geometry, Grid, InputError, Scan, Volume, reconstruct
from diffnaf.core.field_of_view import choose_grid, field_of_view, margin_for_object
from diffnaf.core.resolution import match_to_grid, pixels_per_voxel


@pytest.mark.parametrize("offset", [0, 40])
def test_field_of_view_of_a_circle(offset):
    box = field_of_view(exact.full_turn(40, offset=(0, offset)))
    radius = 120 * np.sin(np.arctan((68 * 1.5 / 2 + offset) / 200))
    assert box.extent == pytest.approx([2 * radius, 2 * radius, 52 * 1.6 * 120 / 200], rel=0.06)
    assert box.centre == pytest.approx((0, 0, 0), abs=0.5)


def test_size_and_voxel(sparse_scan):
    declared = Grid((10, 20, 15), (2, 2, 1), (1, 2, 3))
    choose = partial(choose_grid, sparse_scan.geometry, declared)
    assert choose() == declared
    assert choose(size=80) == choose(voxel=0.5) == Grid((40, 80, 30), 0.5, (1, 2, 3))
    assert choose(size=80, voxel=0.1) == Grid((40, 80, 30), 0.1, (1, 2, 3))
    assert choose_grid(sparse_scan.geometry).voxel == pytest.approx((0.9,) * 3, rel=0.01)  # no finer than the pixels


def test_margin_appears_only_where_the_object_leaves_the_grid(sparse_scan):
    assert not margin_for_object(sparse_scan, exact.GRID).any()
    slab = Grid((40, 36, 8), 1.25)
    margin = margin_for_object(sparse_scan, slab)
    assert not margin[:2].any()
    assert 28 < slab.padded(margin).extent[2] < 42


@given(st.integers(1, 5), st.integers(1, 5))
def test_binning_keeps_each_value_at_its_place(rows, columns):
    def linear(geometry):
        return geometry.rays(*np.indices(geometry.detector_shape)) @ (0.3, -0.2, 1)

    geometry = exact.with_panels_turned(exact.circle([10, 100], detector_shape=(11, 17)), roll=20)
    binned = Scan(geometry, linear(geometry)).binned((rows, columns))
    np.testing.assert_allclose(binned.line_integrals, linear(binned.geometry), atol=1e-4)


@pytest.mark.parametrize(
    ("index", "value", "fault"),
    [(0, np.nan, "not finite"), (2, 0, "zero or parallel"), (0, exact.circle([90]).centre[0], "detector's plane")],
)
def test_impossible_geometry_names_the_view(index, value, fault):
    vectors = exact.circle([0, 90]).vectors.copy()
    vectors[1, index] = value
    with pytest.raises(InputError, match=f"view 1: .*{fault}"):
        Geometry(vectors, (4, 4))


@pytest.mark.parametrize("pixel", [0.35, 0.7, 1.0, 2.0])
def test_views_are_blurred_by_the_same_part_of_a_voxel_at_any_pitch(pixel):
    geometry = exact.circle([0], source_to_detector=240, pixel=2 * pixel, detector_shape=(1, 42))
    matched = match_to_grid(Scan(geometry, np.eye(42)[None, 20:21]), Grid(8, 1.0))
    profile = matched.line_integrals[0, 0]
    places = np.arange(len(profile)) * matched.geometry.pitch[0, 1] / 2
    assert np.cov(places, aweights=profile, ddof=0) == pytest.approx(0.4**2, rel=0.01)


@pytest.mark.parametrize("pixel", [0.3, 0.42, 0.5, 0.6])
def test_fine_pixels_match_as_a_coarser_detector_does(pixel):
    grid = Grid(24, 2.0)
    fine = exact.circle([0, 50], source_to_detector=240, pixel=4 * pixel, detector_shape=(91, 121))
    images = exact.line_integrals(fine)
    images[:, 45, 60] = np.nan
    matched = match_to_grid(Scan(fine, images), grid)
    expected = match_to_grid(Scan(matched.geometry, exact.line_integrals(matched.geometry, rays_across=8)), grid)
    np.testing.assert_allclose(pixels_per_voxel(matched.geometry, grid), 1 / 0.7, rtol=0.02)
    # A shift by a tenth of a pixel would make it 0.014.
    assert exact.relative_error(matched.line_integrals, expected.line_integrals) < 0.01


def test_tensors_go_in_and_come_out(sparse_scan):
    geometry = Geometry(torch.tensor(sparse_scan.geometry.vectors), sparse_scan.geometry.detector_shape)
    views = torch.tensor(sparse_scan.line_integrals, requires_grad=True)
    found, expected = (reconstruct(scan, "fdk", size=8) for scan in (Scan(geometry, 1 * views), sparse_scan))
    assert torch.equal(found.tensor(), torch.from_numpy(expected.values))
    assert np.array_equal(Volume(found.tensor().requires_grad_(), found.grid).values, expected.values)


ROD = [(0.02, (1, -2, 0), (20, 17, 1e4), (0, 0, 0))]


@pytest.mark.parametrize("method", ["fdk", "tv"])
@pytest.mark.parametrize(("rows", "voxels"), [(1, 0.1), (1, 0.3), (1, 1.4), (1, 2.5), (2, 0.7), (3, 1.6), (9, 0.3)])
def test_few_rows_of_any_height_give_the_right_values(rows, voxels, method):
    geometry = exact.full_turn(30, detector_shape=(rows, 34), pixel=(voxels * 4.15, 3))
    volume = reconstruct(exact.scan(geometry, ROD), method, size=24, fast=True)
    x, y = np.meshgrid(*volume.grid.axes()[:2], indexing="ij")
    np.testing.assert_allclose(volume.values[np.hypot(x - 1, y + 2) < 12].mean(0), 0.02, rtol=0.02)


@pytest.mark.parametrize(("method", "views"), [("fdk", 90), ("tv", 20)])
def test_the_corners_and_the_outer_slices_are_right(method, views):
    volume = reconstruct(exact.scan(exact.turntable(np.arange(views) * 360 / views), ROD), method, size=24, fast=True)
    errors = volume.values - exact.values(volume.grid, ROD)
    x, y = np.meshgrid(*volume.grid.axes()[:2], indexing="ij")
    assert np.abs(errors[np.hypot(x, y) > volume.grid.extent[0] / 2].mean(0)).max() < 2e-4
    assert np.abs(errors[np.hypot(x - 1, y + 2) < 14].mean(0)).max() < 4e-4


def test_fdk_invents_nothing_beyond_the_rows():
    volume = reconstruct(exact.scan(exact.full_turn(30, detector_shape=(1, 68)), ROD), "fdk", grid=Grid((24, 24, 7), 2))
    assert volume.values.any((0, 1)).tolist() == [False] * 3 + [True] + [False] * 3
