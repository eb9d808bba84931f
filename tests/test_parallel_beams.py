import json

import exact
import numpy as np
import pytest
import tifffile
import torch
from scipy.spatial.transform import Rotation
from test_scanner_files import FIPS, RTK, write_metaimage

import diffnaf
from diffnaf import Geometry, Grid, InputError, Projector, Scan, inspect, load_scan, reconstruct, save_scan
from diffnaf.core.field_of_view import field_of_view
from diffnaf.core.layouts import Turntable

SHAPE, PIXEL = (24, 32), 1.8
HALF_TURN = np.arange(20) * 9.0
SETTINGS = f'beam = "parallel"\npixel = "{PIXEL} mm"\nangles = {{ step = 9 }}\n'


def views(degrees, offset=0.0, tilt=0.0):
    """[view, 4, 3], the rays' direction first. The centre of rotation lies `offset` mm right of the middle."""
    first = Rotation.from_euler("x", tilt, degrees=True).apply(
        [(0, 1, 0), (-offset, 0, 0), (PIXEL, 0, 0), (0, 0, -PIXEL)]
    )
    return np.array([Rotation.from_euler("z", -angle, degrees=True).apply(first) for angle in degrees])


def line_integrals(vectors):
    """Chords of the phantom's ellipsoids along truly parallel rays, four to a pixel."""
    rows, columns = ((np.arange(2 * n) + 0.5) / 2 - n / 2 for n in SHAPE)
    direction, centre, column_step, row_step = np.moveaxis(vectors, 1, 0)[:, :, None, None]
    points, total = centre + rows[:, None, None] * row_step + columns[:, None] * column_step, 0
    for attenuation, middle, radii, turn in exact.ELLIPSOIDS:
        to_ball = Rotation.from_rotvec(turn).as_matrix() / radii
        start, along = (points - middle) @ to_ball, direction @ to_ball
        a, b, c = (along**2).sum(-1), (start * along).sum(-1), (start**2).sum(-1) - 1
        total = total + attenuation * 2 * np.sqrt((b**2 - a * c).clip(min=0)) / a
    return total.reshape(len(vectors), SHAPE[0], 2, SHAPE[1], 2).mean((2, 4))


def scan_of(vectors):
    return Scan(Geometry(vectors, SHAPE, "parallel"), line_integrals(vectors))


def write(folder, vectors, settings):
    folder.mkdir(exist_ok=True)
    (folder / "scan.toml").write_text(settings)
    for number, image in enumerate(np.round(50000 * np.exp(-line_integrals(vectors))).astype(np.uint16)):
        tifffile.imwrite(folder / f"{number}.tif", image)
    return folder


def assert_has(geometry, vectors, tolerance=1e-6):
    assert geometry.beam == "parallel"
    np.testing.assert_allclose(geometry.stated(), vectors.reshape(-1, 12), atol=tolerance)


@pytest.mark.parametrize("mm", [1, 1e-5])
def test_projections_match_exact_integrals_at_any_scale(mm):
    vectors, grid = views([0, 31, 45, 90, 200], offset=2, tilt=25), exact.GRID
    projector = Projector(
        Geometry(vectors * mm, SHAPE, "parallel"),
        Grid(grid.shape, np.multiply(grid.voxel, mm), np.multiply(grid.centre, mm)),
    )
    found = projector(torch.from_numpy(exact.values(grid))) / mm
    assert exact.relative_error(found, line_integrals(vectors)) < 0.03


@pytest.mark.costly(first=2)
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("fdk", {}),
        ("tv", {"fast": True}),
        ("sart", {}),
        ("diff-naf-plus", {"fast": True}),
        ("diff-naf", {"iterations": 150, "rounds": 1}),
    ],
)
def test_every_kind_of_method_finds_the_phantom_and_records_the_beam(method, options):
    vectors = views(HALF_TURN, offset=2, tilt=0.2)
    volume = reconstruct(scan_of(vectors), method, size=24, **options)
    exact.assert_right(volume)
    recorded = json.loads(json.dumps(volume.record))["geometry"]
    assert np.abs(recorded["vectors"]).max() < 3
    assert_has(Geometry(**recorded), vectors)


def test_the_beam_survives_binning_and_saving(tmp_path):
    vectors = views(HALF_TURN[:5], offset=2)
    save_scan(scan_of(vectors).binned((2, 4)), tmp_path / "scan")
    assert np.abs(np.loadtxt(tmp_path / "scan" / "vectors.txt")).max() < 8
    for path in tmp_path / "scan", tmp_path / "scan" / "vectors.txt":
        assert_has(load_scan(path).geometry, vectors * np.array([1, 1, 4, 2])[:, None])


def test_a_scan_toml_needs_no_distances_and_says_what_it_assumes(tmp_path):
    vectors = views(HALF_TURN, offset=2)
    nearly = field_of_view(Turntable(3e3, 3e3, (PIXEL, PIXEL), HALF_TURN, 15.5 + 2 / PIXEL).geometry(SHAPE))
    for more in "", 'source_to_axis = "1 m"\nsource_to_detector = "2 m"':
        facts = inspect(write(tmp_path, vectors, SETTINGS + 'axis_offset = "2 mm"\n' + more))
        assert_has(load_scan(tmp_path).geometry, vectors)
        assert (facts["beam"], facts["source_to_axis_mm"], facts["source_to_detector_mm"]) == ("parallel", None, None)
        assert facts["to_calibrate"] == ["roll"]
        assert facts["volume"]["centre_mm"] == pytest.approx(nearly.centre, abs=0.05)
        assert ["mirror image" in str(facts["assumed"]), "play no part" in str(facts["assumed"])] == [True, bool(more)]


@pytest.mark.costly(first=0)
def test_a_calibrated_beamline_serves_later_scans_and_has_no_source(tmp_path):
    first = write(tmp_path / "first", views(HALF_TURN, offset=2), SETTINGS)
    diffnaf.calibrate_scanner(first, tmp_path / "scanner.toml")
    assert "Source" not in (tmp_path / "scanner.toml").read_text()
    later = views([5, 50, 95, 140], offset=2)
    write(tmp_path / "later", later, 'scanner = "../scanner.toml"\nangles = [5, 50, 95, 140]')
    assert_has(load_scan(tmp_path / "later").geometry, later, 0.2)


def test_fdk_refuses_laminography_and_a_helix():
    helix = views(np.arange(20) * 36)
    helix[:, 1, 2] = np.linspace(-20, 20, 20)
    for vectors in views(2 * HALF_TURN, tilt=30), helix:
        with pytest.raises(InputError, match="FDK needs a circular scan"):
            reconstruct(scan_of(vectors), "fdk", size=16, force=True)


def test_scanners_files_may_declare_it(tmp_path):
    (tmp_path / "p.txt").write_text(FIPS.replace("Cone", "Parallel"))
    assert inspect(tmp_path / "p.txt")["beam"] == "parallel"
    (tmp_path / "g.xml").write_text(
        RTK.replace(">200<", ">0<").replace("<P", "<ProjectionOffsetX>3</ProjectionOffsetX><P", 1)
    )
    write_metaimage(tmp_path / "v.mha", np.zeros((20, 3, 5)), "Offset = -4 -2 0\nElementSpacing = 2 2 1\n")
    geometry = load_scan(tmp_path / "g.xml", values="line-integral").geometry
    assert_has(geometry[[5]], np.array([(-1, 0, 0), (0, 0, -3), (0, 0, -2), (0, 2, 0)]))


def test_rays_need_a_direction():
    with pytest.raises(InputError, match="view 0: its rays have no direction"):
        Geometry(views([0]) * np.array([0, 1, 1, 1])[:, None], SHAPE, "parallel")
