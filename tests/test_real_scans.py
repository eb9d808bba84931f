import exact
import numpy as np
import pytest
import tifffile

from diffnaf import calibrate, load_scan, load_volume, reconstruct
from diffnaf.preparation.contents import guess_values

BEADS = [(-1.5, -7.0, -25.7), (-6.4, 7.2, -12.4)]
BALLS = [(-0.47, -0.70, 10.93), (1.42, -15.14, 9.08), (4.77, 8.67, 7.42), (-10.89, -7.35, 3.96)]
BALLS += [(8.11, -6.60, -3.01), (-8.05, 10.65, -5.43)]
LAB = """
source_to_axis = "308.7 mm"
source_to_detector = "457.7 mm"
pixel = "0.74052 mm"
angles = {{ step = {step} }}
axis = "horizontal"
images = '{folder}/views/*.tif'
"""


@pytest.mark.costly
@pytest.mark.parametrize(
    ("views", "options"),
    [
        (120, {"method": "fdk"}),
        (20, {"method": "diff-naf", "size": 48, "iterations": 40, "rounds": 1}),
        (20, {"size": 64}),
    ],
    ids=["fdk", "diff-naf", "default"],
)
def test_lab_cylinder(views, options, real_scans):
    volume = reconstruct(load_scan(real_scans / "lab_cylinder", views), **options)
    for bead in BEADS:
        assert np.linalg.norm(exact.centroid_near(volume.values, volume.grid.affine, bead, 6) - bead) < 1
    x, y, z = np.moveaxis(exact.points_of(volume.values, volume.grid.affine), -1, 0)
    radius, rings = np.hypot(x + 0.8, y + 0.2), np.arange(20, 33, 0.5)
    profile = [volume.values[(np.abs(radius - ring) < 0.25) & (np.abs(z) < 25)].mean() for ring in rings]
    assert rings[np.argmax(profile)] == pytest.approx(26.2, abs=1)
    assert 0.02 < max(profile) < 0.04


def test_lab_cylinder_as_floats_is_recognised(real_scans):
    views = real_scans / "lab_cylinder" / "views"
    transmission = np.stack([tifffile.imread(views / f"Projection{k}.tif") for k in range(0, 360, 18)]) / 52200
    assert guess_values(transmission) == "intensity"
    assert guess_values(-np.log(transmission)) == "line-integral"


def test_nikon_balls_from_the_scanners_own_files(real_scans, run, tmp_path):
    path = real_scans / "nikon_balls" / "balls_ivan 2.xtekct"
    assert run("reconstruct", path, "--size", 80, "--fast", "-o", tmp_path / "v.nii")[0] == 0
    volume = load_volume(tmp_path / "v.nii")
    points = exact.points_of(volume.values, volume.grid.affine)
    for ball in BALLS:
        inside = (np.linalg.norm(points - ball, axis=-1) < 4.5) & (volume.values > 0.035)
        assert np.linalg.norm(points[inside].mean(0) - ball) < 0.3


@pytest.mark.costly
@pytest.mark.parametrize(("views", "step"), [(20, -1), (None, 1)])
def test_lab_cylinder_is_calibrated_to_its_measured_geometry(views, step, real_scans, tmp_path):
    (tmp_path / "scan.toml").write_text(LAB.format(step=step, folder=(real_scans / "lab_cylinder").as_posix()))
    found = calibrate(load_scan(tmp_path, views)).geometry
    known = np.loadtxt(real_scans / "lab_cylinder" / "vectors.txt").reshape(-1, 4, 3)[:: 360 // len(found)]
    assert np.abs(found.vectors - known)[:, :2].max() < 0.3
    assert np.linalg.norm(found.column_step - known[:, 2], axis=1).max() / 0.74052 < np.radians(0.3)


def test_two_rows_of_a_tooth_give_its_offset_and_no_roll(real_scans):
    found = calibrate(load_scan(real_scans / "aps_tooth", 24), ["offset", "roll"]).geometry
    whole = load_scan(real_scans / "aps_tooth")
    # In a parallel beam, the shadow's centroid swings about the centre of rotation.
    profiles, angles = whole.line_integrals.mean(1), np.radians(np.arange(181) * 180 / 181)
    profiles -= np.hstack([profiles[:, :60], profiles[:, -60:]]).mean(1, keepdims=True)
    swing = np.column_stack([np.ones(181), np.cos(angles), np.sin(angles)])
    column = np.linalg.lstsq(swing, profiles @ np.arange(640) / profiles.sum(1))[0][0]
    assert np.abs(found.locate([(0, 0, 0)])[1] - column).max() < 1
    np.testing.assert_allclose(found.unit_steps[0], whole.geometry.unit_steps[0], atol=1e-9)
