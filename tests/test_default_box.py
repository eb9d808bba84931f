"""The grid of scans that declare none, alone and in batches."""

import logging

import exact
import numpy as np
import pytest

from diffnaf import Geometry, Scan, inspect, load_volume, reconstruct, reconstruct_files, save_scan, source_arrays
from diffnaf.core.default_box import default_box
from diffnaf.core.field_of_view import choose_grid, field_of_view
from diffnaf.simulation.scanning import add_noise

SIZES = {"source_to_axis": 120, "source_to_detector": 200, "pixel": 2}
ARRAYS = source_arrays([0, 45, 90, 135], sources=(1, 5), source_spacing=18, detector_shape=(70, 110), **SIZES)
BODY = np.array([(-19.2, -20.1, -14.8), (21.2, 16.1, 15.8)])  # the phantom's corners, to 0.3 mm
QUICK = {"method": "sart", "iterations": 1, "size": 16, "calibrate": (), "corrections": ()}


def ball(attenuation, centre, radii):
    return attenuation, centre, np.broadcast_to(radii, 3), (0, 0, 0)


def noisy(geometry, parts=exact.ELLIPSOIDS, seed=0):
    return Scan(geometry, add_noise(exact.line_integrals(geometry, parts), 4e4, np.random.default_rng(seed)))


def holds(box, points):
    return (np.abs(np.subtract(points, box.centre)) <= box.extent / 2).all()


def assert_told(told, grid):
    np.testing.assert_allclose(list(told.values()), [grid.shape, grid.voxel, grid.centre], atol=1e-4)


def climbing(degrees, heights):
    return exact.turntable(degrees, (14, 36)).shifted(np.outer(heights, [0, 0, 1]))


def tomosynthesis(panel):
    """Sources in a line over a fixed panel at this y."""
    step = (panel + 200) / 110
    return Geometry([[(x, -200, 0), (0, panel, 0), (step, 0, 0), (0, 0, -step)] for x in range(-90, 91, 18)], (40, 64))


@pytest.mark.parametrize("degrees", [np.arange(20) * 18, np.arange(20) * 6], ids=["full", "third"])
def test_a_plain_circle_keeps_its_field_of_view(degrees):
    geometry = exact.turntable(degrees)
    assert default_box(noisy(geometry, [ball(0.02, (3, 4, 5), 4)])) == field_of_view(geometry)


def test_a_helix_is_right_from_end_to_end():
    degrees = np.arange(72) * 15.0
    beads = [(9, 4, height) for height in (-24, 0, 24)]
    parts = [ball(0.02, (1, -2, 0), (21, 17, 1e4)), *(ball(0.03, bead, 4) for bead in beads)]
    volume = reconstruct(
        exact.scan(climbing(degrees, (degrees - degrees.mean()) / 18), parts), "tv", size=32, fast=True
    )
    assert 58 < volume.grid.extent[2] < 76  # the sources climb 59 mm, and each sees 23
    assert exact.relative_error(volume.values, exact.values(volume.grid, parts)) < 0.12


@pytest.mark.parametrize(
    ("heights", "length"),
    [(np.arange(480) / 1.2, 400), (np.arange(72) // 24 * 18.0, 59), (np.arange(48) // 24 * 60.0, 83)],
    ids=["twenty turns", "circles that overlap", "circles apart"],
)
def test_a_long_scan_keeps_its_length_and_its_voxels(heights, length):
    scan = exact.scan(climbing(np.arange(len(heights)) * 15.0, heights), [ball(0.02, (1, -2, 0), (21, 17, 1e4))])
    grid = choose_grid(scan.geometry, default=default_box(scan))
    assert 0.98 * length < grid.extent[2] < 1.15 * length + 5
    assert grid.centre[2] == pytest.approx(heights.max() / 2, abs=0.02 * length)
    assert grid.voxel[0] == pytest.approx(1.68)  # the pixels'


def test_arrays_get_the_box_of_their_object():
    box = default_box(noisy(ARRAYS))
    assert holds(box, BODY)
    assert (box.extent < 1.5 * np.ptp(BODY, axis=0)).all()
    assert box.centre == pytest.approx(BODY.mean(0), abs=3)


@pytest.mark.parametrize(
    ("part", "ends"),
    [
        (ball(0.0005, (0, 0, 29), 7), [(0, 0, 35)]),
        (ball(0.04, (5, 5, 15), (0.4, 0.4, 22)), [(5, 5, 33)]),
        (ball(0.03, (0, 0, -28), (15, 15, 0.1)), [(0, 0, -28)]),
        (ball(0.0003, (0, 0, 0), (36, 36, 36)), [(0, 0, 34), (-34, 0, 0)]),
    ],
    ids=["faint", "wire", "foil", "foam about it"],
)
def test_faint_and_thin_parts_stay_inside(part, ends):
    assert holds(default_box(noisy(ARRAYS, [*exact.ELLIPSOIDS, part])), ends)


@pytest.mark.parametrize("seed", range(3))
def test_any_ball_is_inside_its_box(seed):
    random = np.random.default_rng(seed)
    centre, radius = random.uniform(-20, 20, 3), random.uniform(2, 12)
    box = default_box(noisy(ARRAYS, [ball(0.02, centre, radius)], seed))
    assert holds(box, np.add(centre, [[-radius], [radius]]))
    assert box.extent.max() < 3 * radius + 16


def test_tomosynthesis_stays_in_front_of_a_real_panel_and_about_a_virtual_one():
    real, virtual = (default_box(noisy(tomosynthesis(panel))) for panel in (25, 0))
    assert holds(real, BODY)
    assert real.corners()[:, 1].max() < 25 + 0.05 * real.extent[1]
    assert holds(virtual, BODY)


def test_inspect_tells_the_grid_that_is_taken(tmp_path):
    save_scan(noisy(ARRAYS), tmp_path / "scan")
    told = inspect(tmp_path / "scan")["volume"]
    grid = load_volume(*reconstruct_files(tmp_path / "scan", tmp_path / "v.nii", **QUICK | {"size": None})).grid
    assert_told(told, grid)


def test_a_batch_gets_one_grid_that_holds_every_object(tmp_path, caplog):
    places = {"a": (-20, 0, -15), "b": (15, 10, 20)}
    for name, place in places.items():
        save_scan(noisy(ARRAYS[::2], [ball(0.02, place, 6)]), tmp_path / name)
    scans, output = [tmp_path / name for name in places], tmp_path / "{name}.nii"
    one, other = (load_volume(path).grid for path in reconstruct_files(scans, output, **QUICK))
    assert one == other
    assert holds(one, [(-26, -6, -21), (21, 16, 26)])
    with caplog.at_level(logging.INFO, "diffnaf"):
        reconstruct_files(scans[::-1], output, **QUICK)
    assert caplog.text.count("Skipped") == 2


def turntable_folder(folder, offset, columns):
    folder.mkdir()
    np.save(folder / "views.npy", exact.counts(exact.turntable(np.arange(16) * 22.5, (24, columns), offset=offset)))
    (folder / "scan.toml").write_text(
        'unit = "mm"\nsource_to_axis = 120\nsource_to_detector = 200\npixel = 2.8\nimages = "views.npy"\n'
        'angles = { step = 22.5 }\nair = 50000\ncalibrate = ["offset"]'
    )
    return folder


def test_turntable_scans_get_the_stated_grid_whatever_their_offsets(tmp_path, caplog):
    folder = turntable_folder(tmp_path / "a", 5, 36)
    with caplog.at_level(logging.INFO, "diffnaf"):
        volume = load_volume(*reconstruct_files(folder, tmp_path / "a.nii", method="sart", iterations=1))
    assert "moved the centre of rotation" in caplog.text
    assert_told(inspect(folder)["volume"], volume.grid)


def test_a_batch_grows_where_an_offset_brings_more_of_the_object_into_view(tmp_path):
    scans = [turntable_folder(tmp_path / name, offset, 20) for name, offset in (("a", 7), ("b", 14))]
    one, other = (
        load_volume(path).grid
        for path in reconstruct_files(scans, tmp_path / "{name}.nii", **QUICK | {"calibrate": None})
    )
    assert one == other
    assert holds(one, BODY * (1, 1, 0))
