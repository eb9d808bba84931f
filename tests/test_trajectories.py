"""Awkward scans from a scan.toml. Each is reconstructed with default settings from exact projections."""

import exact
import numpy as np
import pytest

from diffnaf import (
    Geometry,
    Grid,
    InputError,
    Volume,
    load_scan,
    prepare_scan,
    reconstruct,
    save_volume,
    source_arrays,
    source_ring,
)
from diffnaf.inverse.surroundings import working_grid

DISTANCES = 'unit = "mm"\nsource_to_axis = 120\nsource_to_detector = 200\npixel = 2.8\nimages = "views.npy"\n'
SIZES = {"source_to_axis": 120, "source_to_detector": 200, "pixel": 2.8}
TURN = np.arange(20) * 18.0
SHUFFLED = np.random.default_rng(0).permutation(TURN)
HELIX = np.arange(48) * 23.0


def body(*radii):
    return [(0.02, (1, -2, 0.5), radii, (0, 0, 0.5)), *exact.ELLIPSOIDS[1:]]


def on_its_side(geometry):
    """Turned a quarter clockwise, which puts the top on the right."""
    return Geometry(geometry.vectors[:, [0, 1, 3, 2]] * np.array([1, 1, -1, 1])[:, None], geometry.detector_shape[::-1])


def climbing(geometry, heights):
    return Geometry(geometry.vectors + heights[:, None, None] * np.outer([1, 1, 0, 0], [0, 0, 1]), (14, 36))


# The angles, more keys, the true geometry and the object.
CASES = {
    "truncated sideways": (TURN, "", exact.turntable(TURN, (28, 22)), body(32, 25, 18)),
    "truncated lengthways": (TURN, "", exact.turntable(TURN, (16, 36)), body(21, 17, 300)),
    "truncated both ways": (TURN, "", exact.turntable(TURN, (16, 22)), body(36, 28, 300)),
    "half fan": (TURN, "axis_offset = 18", exact.turntable(TURN, (28, 20), offset=18), body(21, 17, 15)),
    "short arc": (TURN * 0.6, "", exact.turntable(TURN * 0.6), body(21, 17, 15)),
    "limited arc": (TURN / 3, "", exact.turntable(TURN / 3), body(21, 17, 15)),
    "any order": (SHUFFLED, "", exact.turntable(SHUFFLED), body(21, 17, 15)),
    "the other sense": (TURN, "", exact.turntable(-TURN), body(21, 17, 15)),
    "horizontal axis": (TURN, 'axis = "horizontal"', on_its_side(exact.turntable(TURN)), body(21, 17, 15)),
    "helix": (
        HELIX,
        "rise_per_turn = 18",
        climbing(exact.turntable(HELIX), (HELIX - HELIX.mean()) / 20),
        body(21, 17, 99),
    ),
}


def write(folder, text, images):
    np.save(folder / "views.npy", images)
    (folder / "scan.toml").write_text(DISTANCES + text)
    return folder


@pytest.mark.costly(first=3)
@pytest.mark.parametrize("case", CASES)
def test_awkward_circles(case, tmp_path):
    angles, more, geometry, parts = CASES[case]
    write(tmp_path, f"angles = {angles.tolist()}\nair = 50000\n{more}", exact.counts(geometry, parts))
    exact.assert_right(reconstruct(load_scan(tmp_path)))


@pytest.mark.costly
@pytest.mark.parametrize("affordable", [128**3, 24**3], ids=["with all of the object", "with its surroundings apart"])
def test_a_region_of_interest(affordable, sparse_scan, monkeypatch):
    monkeypatch.setattr("diffnaf.inverse.surroundings._AFFORDABLE_VOXELS", affordable)
    volume = reconstruct(sparse_scan, centre=(7, -3, 3), extent=(16, 26, 18))
    assert volume.grid.centre == (7, -3, 3)
    assert volume.grid.extent == pytest.approx((16, 26, 18), abs=0.5)
    exact.assert_right(volume)


RING = source_ring(np.arange(18) * 10, detector_shape=(28, 36), stagger=8, **SIZES)
ARRAYS = source_arrays([0, 60, 120], sources=(2, 3), source_spacing=(24, 40), detector_shape=(34, 54), **SIZES)
LAYOUTS = {
    "ring": (RING, 'layout = "ring"\nangles = { arc = 180 }\nstagger = 8\n'),
    "arrays": (ARRAYS, 'layout = "arrays"\nangles = [0, 60, 120]\nsources = [2, 3]\nsource_spacing = [24, 40]\n'),
}


def test_the_constructors_put_things_where_the_manual_says():
    np.testing.assert_allclose(RING.vectors[9], [(120, 0, -8), (-80, 0, 16 / 3), (0, 2.8, 0), (0, 0, -2.8)], atol=1e-9)
    np.testing.assert_allclose(ARRAYS.source[[0, 1, 5]], [(-40, -120, 12), (0, -120, 12), (40, -120, -12)], atol=1e-9)
    assert ARRAYS.panels().tolist() == [0] * 6 + [1] * 6 + [2] * 6


@pytest.mark.costly
@pytest.mark.parametrize("layout", LAYOUTS)
def test_stationary_scanners_with_a_flat_for_each_source_gaps_and_collimators(layout, tmp_path):
    geometry, text = LAYOUTS[layout]
    random, (_, rows, columns) = np.random.default_rng(0), geometry.shape
    flats = (
        30000
        * random.uniform(0.4, 1.3, (18, 1, 1))
        * (1 + random.uniform(-0.3, 0.3, (18, 1, 1)) * np.linspace(-1, 1, columns))
    )
    flats = np.broadcast_to(flats, geometry.shape).copy()
    flats[::2, :3] *= 0.02
    images, mask = flats * np.exp(-exact.line_integrals(geometry)), np.ones((rows, columns), np.uint8)
    images[::2, :3], images[..., 14:17], mask[:, 14:17] = 900, 7777, 0
    np.save(tmp_path / "flats.npy", flats)
    np.save(tmp_path / "gaps.npy", mask)
    scan = load_scan(write(tmp_path, text + 'flat = "flats.npy"\nmask = "gaps.npy"', images))
    assert scan.unknowns == {"sources"}
    assert not scan.weights[::2, :3].any()
    exact.assert_right(reconstruct(scan))


@pytest.mark.costly
@pytest.mark.parametrize("stated", [True, False])
def test_a_gain_for_each_source(stated):
    gain = np.random.default_rng(0).uniform(0.5, 1.2, 18)
    images = exact.counts(ARRAYS) * gain[:, None, None]
    scan = prepare_scan(ARRAYS, images, flat=np.full((3, 34, 54), 50000), gain=gain if stated else None)
    assert np.abs(scan.line_integrals - exact.line_integrals(ARRAYS))[scan.weights > 0].max() < 2e-3
    exact.assert_right(reconstruct(scan))


def test_flats_that_match_neither_sources_nor_panels_are_refused():
    with pytest.raises(InputError, match="each of the 3 panels, or one for each of the 18 views"):
        prepare_scan(ARRAYS, exact.counts(ARRAYS), flat=np.ones((5, 34, 54)))


@pytest.mark.costly
@pytest.mark.parametrize("method", ["sart", "tv", "naf", "diff-naf", "diff-neat"])
def test_other_methods_on_a_staggered_ring(method):
    exact.assert_right(
        reconstruct(exact.scan(RING), method, iterations={"naf": 30, "diff-naf": 30, "diff-neat": 300}.get(method))
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_simulated_stationary_scanners(layout, run, tmp_path):
    grid = exact.GRID.with_size(28)
    save_volume(Volume(exact.values(grid), grid), tmp_path / "in.nii")
    assert run("simulate", tmp_path / "in.nii", "--layout", layout, "--views", 16, "-o", tmp_path / "scan")[0] == 0
    scan = load_scan(tmp_path / "scan")
    assert scan.geometry.has_fixed_panels() == (layout == "arrays")
    assert scan.unknowns == {"sources"}
    exact.assert_right(reconstruct(scan, "tv", grid=grid))


def test_a_grid_that_holds_an_object_wider_than_the_views_needs_no_guess():
    scan = exact.scan(exact.turntable(TURN, (28, 22)), body(32, 25, 18))
    assert working_grid(scan, Grid((40, 40, 28), 1.7))[1]
    assert not working_grid(scan, Grid((22, 22, 28), 1.7))[1]
