from dataclasses import replace

import exact
import numpy as np
import pytest
import tifffile
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

import diffnaf
from diffnaf import GeometryError, InputError, Scan, calibrate, calibrate_scanner, load_scan
from diffnaf.calibration.bead_matching import phantom_pose
from diffnaf.cli.calibration import calibrate as command
from diffnaf.io.tables import read_beads
from diffnaf.simulation.phantoms.ball_phantom import save_beads

ALONG = np.linspace(-1, 1, 16)
ANGLES = 7 * ALONG + np.random.default_rng(0).uniform(-0.2, 0.2, 16)
BEADS = np.column_stack([19 * np.cos(ANGLES), 19 * np.sin(ANGLES), 18 * ALONG])
HOLDER = (0.01, (0, 0, 0), (26, 26, 29), (0, 0, 0))
CIRCLE = 'unit = "mm"\nsource_to_axis = 120\nsource_to_detector = 200\npixel = 1.2\n'
POINTS = np.random.default_rng(0).uniform(-20, 20, (50, 3))


def phantom(beads=BEADS):
    return [HOLDER, *((0.25, centre, (1.5, 1.5, 1.5), (0, 0, 0)) for centre in beads)]


def in_phantoms_frame(geometry):
    return exact.turned(exact.turned(geometry, (0, 0, 130)), (3, -2, 0)).shifted([2, -3, 1.5])


def turntable(degrees):
    return in_phantoms_frame(exact.turntable(degrees, (96, 104), 1.2, offset=9, roll=1.5, lift=1))


def error(found, true):
    """In pixels, by where the rays through some points meet each panel."""

    def pixels(geometry):
        source, centre, column, row = np.moveaxis(geometry.vectors, 1, 0)[:, :, None]
        ways = np.stack(np.broadcast_arrays(column, row, source - POINTS), -1)
        return np.linalg.solve(ways, (source - centre)[..., None])[..., :2, 0]

    return np.sqrt(np.square(pixels(found) - pixels(true)).sum(2).mean())


def write(folder, text, images):
    folder.mkdir(exist_ok=True)
    (folder / "scan.toml").write_text(text)
    for view, image in enumerate(images):
        tifffile.imwrite(folder / f"{view}.tif", image)
    return folder


def blank(folder, text, views, shape):
    return load_scan(write(folder, text, np.full((views, *shape), 900, np.uint16)))


@pytest.fixture(scope="module")
def arrays():
    """The stated and the true geometry, and line integrals in which the third bead is missing."""
    stated, random = exact.stationary()[::2].resampled((80, 138)), np.random.default_rng(0)
    true = exact.with_panels_turned(stated, 0.4, 0.3).with_sources_moved(random.normal(0, 0.4, (12, 3)))
    true = in_phantoms_frame(true.with_panels_moved(random.normal(0, 0.4, (3, 3)).repeat(4, 0)))
    return (
        stated,
        true,
        exact.line_integrals(true, phantom(np.delete(BEADS, 2, 0))) + random.normal(0, 0.005, true.shape),
    )


def test_a_stationary_scanner_is_calibrated_once(arrays, tmp_path):
    (stated, true, views), spectra = arrays, np.resize([0.97, 1, 1.03], 12)
    np.savetxt(tmp_path / "nominal.txt", stated.vectors.reshape(-1, 12) / 10, "%.6f")
    (tmp_path / "rig.toml").write_text(
        'vectors = "nominal.txt"\nunit = "cm"\nair = 900\ngrid_shape = 9\ngrid_voxel = 1'
    )
    images = (900 * np.exp(-views * spectra[:, None, None])).astype(np.float32)
    scan = write(tmp_path / "balls", 'scanner = "../rig.toml"', images)
    rows = "".join("{2:.4f};{0:.4f};{1:.4f}\n\n".format(*bead).replace(".", ",") for bead in BEADS)
    (tmp_path / "beads.csv").write_text(f"Z (mm);X (mm);Y (mm)\n{rows}")
    (app := typer.Typer()).command()(command)
    words = [scan, "--beads", tmp_path / "beads.csv", "-o", tmp_path / "scanner.toml"]
    printed = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).output
    assert all(part in printed for part in ("Source 12 moved", "Panel 3 moved", "Bead 3 was not", "reprojection error"))

    later = blank(tmp_path / "later", named := 'scanner = "../scanner.toml"\n', 12, stated.detector_shape)
    assert error(later.geometry, true) < 0.05
    assert (later.unknowns, later.known.hardening, later.grid.voxel[0]) == (set(), None, 10)
    np.testing.assert_allclose(np.array(later.known.source_scales)[:, 3], spectra, atol=0.008)
    # A frame that fires some of the sources states their nominal vectors.
    some = [7, 2, 9]
    text = f'{named}unit = "mm"\ncalibrate = "sources"\nvectors = '
    frame = blank(tmp_path / "frame", f"{text}{stated.vectors[some].reshape(-1, 12).tolist()}", 3, (80, 138))
    assert error(frame.geometry, true[some]) < 0.05
    assert not frame.unknowns
    with pytest.raises(InputError, match="View 1 is not one of the scanner"):
        blank(tmp_path / "frame", f"{text}{(1.1 * stated.vectors[some]).reshape(-1, 12).tolist()}", 3, (80, 138))
    with pytest.raises(InputError, match="images of shape"):
        blank(tmp_path / "later", named, 12, (40, 69))
    with pytest.raises(InputError, match="one of the inputs"):
        calibrate_scanner(scan, tmp_path / "rig.toml", beads=BEADS)


def test_a_turntable_serves_other_angles_though_it_turns_the_other_way(tmp_path):
    images = exact.counts(turntable(-20 - 40 * np.arange(9)), phantom())
    scan = write(tmp_path / "balls", CIRCLE + "angles = { first = 20, step = 40 }", images)
    notes = calibrate_scanner(scan, tmp_path / "scanner.toml", beads=BEADS).notes
    shown = {note.split(":")[0].split(",")[0]: float(note.split()[-1][:-1]) for note in notes if "change of" in note}
    assert shown["Centre of rotation"] == pytest.approx(9, abs=0.1)
    assert shown["Roll"] == pytest.approx(1.5, abs=0.05)
    named, angles = 'scanner = "../scanner.toml"\n', "angles = [5, 50, 170]\n"
    for number, (text, degrees) in enumerate(
        [
            (named, -20 - 40 * np.arange(9)),
            (named + angles, [-5, -50, -170]),
            (named + angles + CIRCLE, [-5, -50, -170]),
            (named + angles + 'rotation = "anticlockwise"', [5, 50, 170]),
        ]
    ):
        later = blank(tmp_path / str(number), text, len(degrees), (96, 104))
        assert error(later.geometry, turntable(degrees)) < 0.05
        assert not later.unknowns
    with pytest.raises(InputError, match="calibrate it again"):
        blank(tmp_path / "1", named + angles + CIRCLE.replace("120", "110"), 3, (96, 104))


def test_the_views_alone_calibrate_a_turntable(tmp_path):
    true = exact.turntable(24 * np.arange(15), offset=4)
    text = CIRCLE.replace("1.2", "2.8") + 'angles = { step = 24 }\ncalibrate = "offset"\ncorrections = []'
    calibrate_scanner(write(tmp_path / "scan", text, exact.counts(true)), tmp_path / "scanner.toml")
    later = blank(tmp_path / "later", 'scanner = "../scanner.toml"\nangles = [10, 100]', 2, (28, 36))
    assert error(later.geometry, exact.turntable([10, 100], offset=4)) < 0.1


@pytest.mark.parametrize(
    ("beads", "message"),
    [
        (BEADS / 10, "do not match"),
        (BEADS * [1, 1, -1], "do not match"),
        (np.random.default_rng(1).uniform(-20, 20, (16, 3)), "do not match"),
        (BEADS + np.random.default_rng(1).normal(0, 0.4, (16, 3)), "miss their shadows"),
        (BEADS * 1.04, "times as far apart"),
        (BEADS[:5], "needs from 6"),
        (BEADS * [1, 1, 0], "one plane"),
        (BEADS[[*range(16), 3]], "Beads 4 and 17"),
    ],
)
def test_beads_that_are_not_the_phantoms_are_refused(arrays, beads, message):
    with pytest.raises(InputError, match=message):
        calibrate(Scan(arrays[0], arrays[2]), beads=beads)


def test_views_without_beads_are_refused(sparse_scan):
    sparse_scan = sparse_scan[[0, 3, 7, 12]].leaving_open(["sources"])
    for scan in sparse_scan, replace(sparse_scan, line_integrals=0 * sparse_scan.line_integrals):
        with pytest.raises(GeometryError, match="do not match"):
            calibrate(scan, beads=BEADS)


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(10, 40))
def test_a_phantom_is_recognised_in_any_pose_with_beads_lost_and_stray_points(seed, count):
    random = np.random.default_rng(seed)
    beads, turn = random.uniform(-40, 40, (count, 3)), Rotation.random(rng=random)
    seen = turn.apply(beads[2:]) + random.normal(0, 10, 3)
    points = random.permutation([*seen + random.normal(0, 0.2, seen.shape), *random.uniform(-40, 40, (2, 3))])
    np.testing.assert_allclose(phantom_pose(beads, points, 3).apply(seen), beads[2:], atol=1)


def test_simulated_scans_of_one_seed_share_a_scanner(tmp_path):
    options = {"layout": "ring", "views": 6, "source_error": 2, "seed": 3}
    save_beads(tmp_path, 3)
    balls = diffnaf.simulate(diffnaf.phantom("beads", 72, 3), **options)
    found = calibrate(balls, beads=read_beads(tmp_path / "beads.txt")).geometry
    head = diffnaf.phantom("head", 72)
    views = diffnaf.simulate(head, photons=None, **options).line_integrals
    misfits = [
        exact.relative_error(diffnaf.simulate(head, geometry, photons=None).line_integrals, views)
        for geometry in (found, balls.geometry)
    ]
    assert misfits[0] < misfits[1] / 5
