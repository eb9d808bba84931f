import json
from dataclasses import replace

import exact
import nibabel
import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st

from diffnaf import Grid, InputError, Known, Projector, load_scan, reconstruct, reconstruct_series
from diffnaf.core.scan import joined
from diffnaf.core.timing import Timing
from diffnaf.inverse.warp import MovingModel, Warp
from diffnaf.methods.series.pooling import window

GRID = Grid((24, 22, 18), 2.2)
SPECKS = [(0.02, centre, (2.5, 2.5, 2.5), (0, 0, 0)) for centre in np.random.default_rng(0).uniform(-10, 10, (14, 3))]
VOID = (-0.02, (3, -10, 0), (2.5, 2.5, 2.5), (0, 0, 0))
TURNTABLE = 'unit = "mm"\nsource_to_axis = 120\nsource_to_detector = 200\npixel = 2.8\n'


def body(frame):
    """It stretches and drifts, and has a void in frame 1 alone."""
    stretch = np.array([1 + 0.04 * frame, 1, 1])
    return [
        (value, centre * stretch + (0, 0.8 * frame - 1, 0), radii, turn)
        for value, centre, radii, turn in exact.ELLIPSOIDS + SPECKS + [VOID] * (frame == 1)
    ]


def sources(frame, count=7):
    return exact.turntable((np.arange(count) + frame % 3 / 3) * 360 / count)


def finely(geometry):
    return geometry.resampled((50, 64))


def made(frames, path, **options):
    reconstruct_series(frames, path, **{"grid": GRID} | options)
    return np.load(path), json.loads(path.with_name(path.name + ".json").read_text())["frames"]


@pytest.fixture(scope="module")
def frames():
    return [exact.scan(sources(frame), body(frame)) for frame in range(3)]


@given(st.integers(0, 2**32 - 1), st.tuples(*[st.integers(1, 9)] * 3))
def test_a_moving_model_has_its_adjoint(seed, shape):
    random = torch.Generator().manual_seed(seed)
    projector = Projector(exact.full_turn(3).resampled((8, 9)), Grid(shape, 4.0))
    warp = Warp(4 * torch.randn(3, *shape, generator=random))
    model = MovingModel([(projector, None), (projector, warp)])[np.array([1, 3, 5])]
    volume, views = torch.rand(shape, generator=random), torch.rand(model.geometry.shape, generator=random)
    assert float((model(volume) * views).sum()) == pytest.approx(float((volume * model.adjoint(views)).sum()), rel=1e-4)


@given(st.tuples(*[st.floats(-3, 3)] * 3))
def test_a_warp_shifts_without_blur(shift):
    places = torch.tensor(np.indices((24, 24, 24))).float() - 11.5
    shifts = torch.tensor(shift).view(3, 1, 1, 1).expand_as(places)
    before, after = (torch.exp(-each.square().sum(0) / 8) for each in (places, places + shifts))
    assert (Warp(shifts)(before) - after).abs().max() < 0.004  # linear interpolation is off by up to 0.09


def test_views_of_other_shapes_keep_their_rays():
    scans = [exact.scan(exact.full_turn(2, detector_shape=shape)) for shape in [(9, 14), (12, 11)]]
    whole = joined(scans)
    assert whole.weights.sum() == sum(scan.weights.sum() for scan in scans)
    assert np.allclose(whole.line_integrals, exact.line_integrals(whole.geometry) * whole.weights, atol=1e-6)


@given(st.lists(st.integers(1, 60), min_size=2, max_size=30), st.data())
def test_a_window_is_short_and_has_both_neighbours(views, data):
    number = data.draw(st.integers(0, len(views) - 1))
    chosen = window(number, views)
    assert {number - 1, number + 1} & {*range(len(views))} <= {*chosen} <= {*range(number - 4, number + 5)} - {number}


@pytest.mark.costly
@pytest.mark.parametrize("method", ["tv", "diff-naf-plus"])
def test_frames_gain_from_each_other_and_a_void_stays_in_its_own(tmp_path, method):
    grid, frames = GRID.with_voxel(1.25), [exact.scan(finely(sources(frame)), body(frame)) for frame in range(3)]
    film, records = made(frames, tmp_path / "film.npy", method=method, grid=grid)
    assert [1 in records[0]["pooled_frames"], records[1]["pooled_frames"]] == [True, [0, 2]]
    truth, alone = exact.values(grid, body(1)), reconstruct(frames[1], method, grid=grid).values
    assert exact.relative_error(film[1], truth) < 0.85 * exact.relative_error(alone, truth)
    for frame, values in enumerate(film):
        whole, void = exact.values(grid, body(frame)[: len(body(0))]), exact.values(grid, body(1)[-1:])
        share = np.vdot(values - whole, void) / np.vdot(void, void)
        assert share > 0.8 if frame == 1 else share < 0.15


def test_frames_with_nothing_in_common_are_each_alone(frames, tmp_path):
    other = exact.scan(sources(1), [(0.05, (x, 0, -x / 2), (5, 9, 3), (0, 0, x)) for x in (-14, 0, 14)])
    empty = replace(other, line_integrals=0 * other.line_integrals)
    film, records = made(scans := [frames[0], other, empty], tmp_path / "film.npy", method="tv")
    assert not any(record["pooled_frames"] for record in records)
    assert np.allclose(film, [reconstruct(scan, "tv", grid=GRID).values for scan in scans], atol=1e-6)


def test_each_format_holds_the_same_series(frames, tmp_path):
    grid = Grid((10, 9, 8), (5, 5, 4), (1, 2, 0))
    film, _ = made(frames, tmp_path / "film.npy", method="fdk", grid=grid)
    assert np.array_equal(film[2], reconstruct(frames[2], "fdk", grid=grid).values)
    for name in "film.nii.gz", "film.tif":
        reconstruct_series(frames, tmp_path / name, method="fdk", grid=grid)
    image = nibabel.load(tmp_path / "film.nii.gz")
    assert np.array_equal(np.moveaxis(image.get_fdata(), -1, 0), film)
    assert np.allclose(image.affine, grid.affine)
    assert len(json.loads(image.header.extensions[0].content)["frames"]) == 3
    with tifffile.TiffFile(tmp_path / "film.tif") as file:
        assert (file.series[0].axes, file.imagej_metadata["spacing"]) == ("TZYX", 0.4)
        assert np.array_equal(file.asarray().transpose(0, 3, 2, 1), film)


def test_a_killed_series_resumes(frames, tmp_path, caplog):
    def kill(stage, done, total):
        if (stage, done) == ("Frames", 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        made(frames, tmp_path / "film.npy", method="sart", progress=kill)
    assert not (tmp_path / "film.npy").exists()
    with caplog.at_level("INFO", "diffnaf"):
        film, _ = made(frames, tmp_path / "film.npy", method="sart")
    assert caplog.text.count("Resumed") == 2
    assert np.array_equal(film, made(frames, tmp_path / "whole.npy", method="sart")[0])
    assert not list(tmp_path.glob("*.work"))


def test_frames_share_one_calibration(tmp_path):
    """Each has angles of its own, which are stated the wrong way round, about an axis that is off."""
    scans = []
    for frame in range(3):
        degrees = 30 * np.arange(12) + 10 * frame
        scan = exact.scan(exact.turntable(degrees, offset=5))
        (tmp_path / "scan.toml").write_text(TURNTABLE + f'angles = {degrees.tolist()}\nrotation = "clockwise"')
        write_views(tmp_path, scan.line_integrals)
        scans.append(replace(load_scan(tmp_path), unknowns={"sense", "offset"}, known=Known()))
    film, records = made(scans, tmp_path / "film.npy", method="sart")
    for values, record in zip(film, records, strict=True):
        exact.assert_shows_phantom(values, GRID.affine, 0.1)
        assert "Calibration reversed the rotation direction." in record["notes"]


def write_views(folder, line_integrals):
    for view, image in enumerate(line_integrals):
        tifffile.imwrite(folder / f"{view}.tif", np.round(50000 * np.exp(-image)).astype(np.uint16))


def test_a_stated_motion_is_followed_exactly(tmp_path):
    times, geometry = 0.1 * np.arange(9) - 0.2, exact.turntable(40 * np.arange(9))
    views = []
    for view, time in enumerate(times):
        cos, sin = np.cos(np.radians(50 * time)), np.sin(np.radians(50 * time))
        ball = (0.03, (8 * cos + 12 * time, 8 * sin, 3 - 6 * time), (9, 9, 9), (0, 0, 0))
        views.append(exact.line_integrals(geometry[[view]], [ball])[0])
    write_views(tmp_path, views)
    motion = 'times = { first = -0.2, step = 0.1 }\nvelocity = ["1.2 cm", 0, -6]\nspin = 50\ncalibrate = []'
    (tmp_path / "scan.toml").write_text(TURNTABLE + "angles = { step = 40 }\n" + motion)
    at_rest = exact.line_integrals(load_scan(tmp_path).geometry, [(0.03, (8, 0, 3), (9, 9, 9), (0, 0, 0))])
    assert np.allclose(at_rest, views, atol=1e-6)


@pytest.mark.parametrize(
    ("timing", "lengths"),
    [
        (Timing(frames=np.array([5, 5, 7, 7, 7, 7])), [2, 4]),
        (Timing(np.array([0, 0, 1, 1, 2, 2.0])), [2, 2, 2]),
        (Timing(np.array([0, 0.01, 0.02, 0.03, 1, 1.01])), [4, 2]),
        (Timing(np.arange(6.0)), [3, 3]),
        (Timing(), [6]),
    ],
)
def test_views_fall_into_frames(timing, lengths):
    assert [len(views) for views in timing.split(exact.turntable([0, 120, 240] * 2))] == lengths


@pytest.fixture
def one_folder(tmp_path):
    """Seven sources that fire three times."""
    (folder := tmp_path / "scan").mkdir()
    write_views(folder, np.concatenate([exact.line_integrals(sources(0), body(frame)) for frame in range(3)]))
    np.savetxt(folder / "sources.txt", sources(0).vectors.reshape(-1, 12))
    return folder


@pytest.mark.parametrize(
    "keys", ["frames = 3", "times = { step = 0.5 }", 'times = "times.csv"', 'frames = "times.csv"']
)
def test_one_folder_holds_a_series(one_folder, tmp_path, run, keys):
    (one_folder / "times.csv").write_text("Time in s\n\n" + "".join(f"{view // 7},5\n" for view in range(21)))
    (one_folder / "scan.toml").write_text(f'unit = "mm"\nvectors = "sources.txt"\n{keys}')
    words = "reconstruct", one_folder, "--method", "fdk", "--size", 16, "--corrections", "none", "-o"
    assert run(*words, tmp_path / "film.nii", "--series")[0] == 0
    image = nibabel.load(tmp_path / "film.nii")
    assert (image.shape[3], image.header.get_zooms()[3]) == (3, 3.5 if "step" in keys else 1)
    centroids = [
        np.average(np.arange(image.shape[1]), weights=w.clip(min=0).sum((0, 2)))
        for w in np.moveaxis(image.get_fdata(), -1, 0)
    ]
    assert centroids[2] - centroids[0] == pytest.approx(1.6 / image.header.get_zooms()[1], rel=0.35)
    assert "--series" in run(*words, tmp_path / "blurred.nii")[0]


@pytest.mark.parametrize(
    ("keys", "words", "cause"),
    [
        ("frames = 4", [], "4 frames"),
        ("frames = [1, 2]", [], "2 numbers"),
        ("frames = 3\nvelocity = [1, 0, 0]", [], "times"),
        ("frames = 3", ["-o", "film.nrrd"], "cannot hold a series"),
        ("frames = 3", ["--prior", "twin.nii"], "no --prior"),
    ],
)
def test_a_bad_series_is_explained(one_folder, run, monkeypatch, keys, words, cause):
    monkeypatch.chdir(one_folder.parent)
    (one_folder / "scan.toml").write_text(f'unit = "mm"\nvectors = "sources.txt"\n{keys}')
    assert cause in run("reconstruct", one_folder, "--series", "-o", "film.npy", *words)[0]


def test_a_series_needs_frames_on_one_grid(frames, tmp_path):
    with pytest.raises(InputError, match="two frames"):
        reconstruct_series(frames[:1], tmp_path / "film.npy")
    with pytest.raises(InputError, match="different grids"):
        reconstruct_series([frames[0], replace(frames[1], grid=GRID)], tmp_path / "film.npy")
