import re
import subprocess
import sys
from io import BytesIO

import exact
import numpy as np
import pytest
import tifffile
from PIL import Image

import diffnaf
from diffnaf import Grid, InputError, Volume, preview
from diffnaf.io.films import Film, save_film

SETTINGS = """source_to_axis = "120 mm"
source_to_detector = "200 mm"
pixel = "2.8 mm"
angles = { step = 10 }
values = "line-integral"
"""


def turntable_folder(folder, offset, more="", turn=lambda images: images):
    images = exact.line_integrals(exact.turntable(np.arange(36) * 10, (28, 45), offset=offset)).astype(np.float32)
    folder.mkdir()
    for view, image in enumerate(turn(images)):
        tifffile.imwrite(folder / f"{view}.tif", image)
    (folder / "scan.toml").write_text(SETTINGS + more)
    return folder


def error(plane):
    return exact.relative_error(plane, exact.values(plane.grid))


@pytest.mark.parametrize(
    "geometry",
    [exact.full_turn(40), exact.circle(np.arange(40) * 5.5), exact.full_turn(40, offset=(0, 30))],
    ids=["full turn", "short scan", "half fan"],
)
def test_the_slices_show_the_phantom(geometry):
    slices = preview(exact.scan(geometry), size=32, height=5).slices
    assert [plane.grid.shape.index(1) for plane in slices] == [0, 1, 2]
    assert abs(slices[2].grid.centre[2] - 5) <= slices[2].grid.voxel[2] / 2
    assert max(map(error, slices)) < 0.25
    for plane in slices:
        assert plane.values[np.isclose(exact.values(plane.grid), 0.02)].mean() == pytest.approx(0.02, rel=0.06)


def test_a_stationary_scanner_gets_slices_but_no_sweep():
    scan = exact.scan(exact.stationary())
    assert max(map(error, preview(scan, size=20).slices)) < 0.25
    with pytest.raises(InputError, match="Only a turntable"):
        preview(scan, sweep=True, size=20)


@pytest.mark.parametrize(
    ("more", "turn"), [("", np.asarray), ('axis = "horizontal"\n', lambda images: images[:, ::-1].mT)]
)
def test_the_sharpest_slice_has_the_line_that_states_the_centre(tmp_path, more, turn):
    folder = turntable_folder(tmp_path / "scan", 4, more + 'axis_offset = "-1 mm"\n', turn)
    # At this size the pixels are binned, which moves the image's middle.
    sweep = preview(folder, sweep=(-10, 18), size=14).sweep
    best = np.argmin([error(plane) for plane in sweep.slices])
    assert (sweep.stated, sweep.captions[best]) == (-1, 'axis_offset = "4 mm"')
    assert str(folder / "scan.toml") in sweep.advice

    (folder / "scan.toml").write_text(SETTINGS + more + sweep.captions[best])
    look = preview(folder, sweep=True, size=32)
    assert look.sweep.stated == 4
    assert error(look.slices[2]) < 0.25


def test_a_far_wrong_centre_shows_doubled_edges_and_not_a_half_fans_sharp_ones():
    disc = [(0.02, (0, 0, 0), (15, 15, 15), (0, 0, 0))]
    sweep = preview(exact.scan(exact.full_turn(30), disc), sweep=(-10, 10), size=40).sweep
    steepest = [np.abs(np.diff(plane.values, axis=0)).max() for plane in sweep.slices]
    assert max(steepest[0], steepest[-1]) < 0.75 * steepest[7]


@pytest.mark.costly(first=0)
def test_the_command_draws_without_torch(tmp_path):
    words = ["preview", turntable_folder(tmp_path / "scan", 4), "--between", "-3", "4", "--size", "16"]
    command = [sys.executable, "-X", "importtime", "-m", "diffnaf", *words]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Put the sharpest slice's line into" in done.stdout
    assert not re.search(r"\| +(torch|numba)$", done.stderr, re.MULTILINE)
    with Image.open(tmp_path / "diffnaf-preview.png") as picture:
        assert picture.height > 1000


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--height 500", "--height must lie in the volume"),
        ("--between 2 2", "two different places"),
        ("--between 0 nan", "two different places"),
        ("--size 5000", "up to 1024"),
        ("-o look.jpg", "PNG"),
        ("-o scan/0.png", "one of the inputs"),
    ],
)
def test_bad_options_are_refused(run, write_folder, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    write_folder(pattern="{}.png", save=lambda path, image: Image.fromarray(image).save(path))
    assert message in run("preview", "scan", *words.split())[0]


def test_a_scan_without_a_scan_toml_is_told_to_calibrate(write_folder):
    assert "`calibrate` offset" in preview(write_folder(), sweep=True, size=12).sweep.advice


def test_a_series_is_sampled_by_frame(tmp_path):
    folder = turntable_folder(tmp_path / "scan", 0, "frames = 2\n")
    assert [scan.view_numbers.tolist() for scan in diffnaf.sample_scan(folder, 3)] == [[0, 6, 12], [18, 24, 30]]
    assert preview(folder, size=12).title.startswith("Frame 1 of 2. 18 views")


@pytest.mark.parametrize("name", ["film.nii.gz", "film.tif", "film.npy"])
def test_a_series_is_read_back(tmp_path, name):
    grid, frames = Grid((5, 4, 3), 0.5, (1, 2, 3)), np.arange(120, dtype=np.float32).reshape(2, 5, 4, 3)
    save_film(Film(frames, 2, grid, {}, None, (0, 120)), tmp_path / name)
    found = diffnaf.load_series(tmp_path / name)
    assert np.array_equal(found, frames)
    assert found[1].grid == (Grid(grid.shape) if name.endswith(".npy") else grid)


def test_a_volume_is_an_array():
    volume = Volume(np.ones((2, 3, 4)), Grid((2, 3, 4)))
    assert np.asarray(volume) is volume.values
    assert not np.shares_memory(np.array(volume), volume.values)
    assert np.asarray(volume, float).dtype == float


def test_a_volume_draws_itself_with_x_to_the_right_and_y_up():
    values = np.zeros((8, 8, 1))
    values[6:, 6:] = 1
    picture = np.asarray(Image.open(BytesIO(Volume(values, Grid(values.shape))._repr_png_())).convert("L"))
    rows, columns = (np.flatnonzero((picture == 0).sum(axis) > 150) for axis in (1, 0))
    panel = picture[rows[0] + 9 : rows[-1] - 9, columns[0] + 9 : columns[0] + np.ptp(rows) - 9]
    assert panel[[0, 0, -1, -1], [0, -1, 0, -1]].tolist() == [0, 255, 0, 0]


@pytest.mark.parametrize("rows", [1, 12])
def test_a_scan_draws_its_masked_pixels(rows):
    geometry = exact.full_turn(6, detector_shape=(rows, 16))
    scan = diffnaf.Scan(geometry, exact.line_integrals(geometry), np.arange(16) != 3)
    picture = np.asarray(Image.open(BytesIO(scan._repr_png_())))
    assert (picture == (0xD5, 0x5E, 0)).all(-1).sum() > 5000


def test_the_command_names_the_file_for_the_line(run, tmp_path):
    folder, picture = turntable_folder(tmp_path / "scan", 4), tmp_path / "look.png"
    status, printed = run("preview", folder, "--between", "-3", "4", "--size", 12, "-o", picture)
    assert (status, picture.exists()) == (0, True)
    assert f"line into {folder / 'scan.toml'}" in printed
