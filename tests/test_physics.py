"""The scanners here are worked out from spectra and SciPy's filters, not by the package's own model."""

import exact
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import diffnaf
from diffnaf import Grid, Halo, InputError, Known, Physics, Scan, hardening_of, prepare_scan, reconstruct
from diffnaf.calibration.detector_blur import detector_blur
from diffnaf.core.spectrum import hardening_terms
from diffnaf.inverse.blurred import BlurredProjector

GEOMETRY = exact.full_turn(21, pixel=1.0, detector_shape=(80, 104))
DENSE = [(2 * mu, *rest) for mu, *rest in exact.ELLIPSOIDS]
BALL = [(0.06, (0, 0, 0), (19, 19, 19), (0, 0, 0))]
PHOTONS = 4e4


def radiographs(parts, hardening=False, scatter=0.0, blur=0.0, seed=0):
    paths, energies = exact.line_integrals(GEOMETRY, parts), np.linspace(25, 95, 8)
    spectrum, relative = 100 - energies, 0.75 + 0.25 * (50 / energies) ** 3 if hardening else np.ones(8)
    through = np.exp(-paths[..., None] * relative) @ spectrum / spectrum.sum()
    through += scatter * gaussian_filter(-through * np.log(through), 14, mode="constant", axes=(1, 2))
    return gaussian_filter(np.random.default_rng(seed).poisson(PHOTONS * through).astype(float), blur, axes=(1, 2))


def measured(parts, **flaws):
    return prepare_scan(GEOMETRY, radiographs(parts, **flaws), flat=np.full(GEOMETRY.detector_shape, PHOTONS))


def error_at_best_scale(volume, parts):
    truth = exact.values(exact.GRID, parts)
    return exact.relative_error(volume.values * np.vdot(volume.values, truth) / np.square(volume.values).sum(), truth)


@given(*[st.floats(0, most) for most in (0.2, 0.5, 0.1, 0.06, 0.7)], st.floats(-0.02, 0.02))
def test_undoing_gives_the_ideal_views_back(bulk, soft, scatter, glare, blur, air):
    geometry = GEOMETRY[:2]
    ideal = exact.line_integrals(geometry).astype(np.float32)
    physics = Physics((bulk, soft), (Halo(scatter, 15.0),), (Halo(glare, 4.0),), blur, air=air)
    read = -np.log(physics.detected(physics.arriving(ideal, geometry), geometry))
    assert np.abs(physics.undone(Scan(geometry, read)).line_integrals - ideal).max() < 0.004


def test_blur_and_glare_keep_the_light_and_scatter_adds_its_share():
    geometry = GEOMETRY[:1]
    ideal = exact.line_integrals(geometry, [(0.1, (0, 0, 0), (5, 5, 5), (0, 0, 0))]).astype(np.float32)
    primary = np.exp(-ideal)
    spread = Physics(glare=(Halo(0.1, 4.0),), blur=1.2).detected(primary, geometry)
    assert (1 - spread).sum() == pytest.approx((1 - primary).sum(), rel=0.01)
    added = Physics(scatter=(Halo(0.2, 6.0),)).arriving(ideal, geometry) - primary
    assert added.sum() == pytest.approx(0.2 * (primary * ideal).sum(), rel=0.01)


@pytest.mark.parametrize("blur", [0, 0.5, 0.8, 1.3])
def test_the_noise_in_air_tells_the_blur(blur):
    assert detector_blur(measured(DENSE, blur=blur)).blur == pytest.approx(blur, abs=0.05)


def test_faint_texture_is_no_blur():
    texture = gaussian_filter(np.random.default_rng(1).normal(size=GEOMETRY.shape), 3, axes=(1, 2))
    scan = measured(DENSE)
    assert not detector_blur(Scan(GEOMETRY, scan.line_integrals + 0.05 * texture)).blur


def test_air_that_has_lost_its_noise_tells_no_blur():
    images = radiographs(DENSE)
    clean = exact.line_integrals(GEOMETRY, DENSE)
    smooth = 1e-3 * gaussian_filter(np.random.default_rng(1).normal(size=GEOMETRY.shape), 1.5, axes=(1, 2))
    assert not detector_blur(Scan(GEOMETRY, np.where(clean > 0, np.log(PHOTONS / images), smooth))).blur


@pytest.mark.costly
@pytest.mark.parametrize(("photons", "insert"), [(300, 0.02), (1500, 0.2), (1500, 0.45)])
def test_noise_and_starved_rays_are_no_hardening(photons, insert):
    geometry = exact.turntable(np.arange(20) * 18, (56, 72), 1.4)
    paths = exact.line_integrals(geometry, [*exact.ELLIPSOIDS, (insert, (-6, 5, 0), (6, 5, 9), (0, 0, 0))])
    counts = np.random.default_rng(0).poisson(photons * np.exp(-paths))
    scan = prepare_scan(geometry, counts, flat=np.full(geometry.detector_shape, photons))
    assert not any(reconstruct(scan, "fdk", size=16).record["physics"]["hardening"])


SPECK = [(0.33, (3, 2, 0), (3, 2.1, 4.5), (0, 0, 0.4))]
IN_GLUE = [(0.17, (3, 2, 0), (6, 4.2, 9), (0, 0, 0.4)), (0.0033, (2, 1, 0), (15, 15, 20), (0, 0, 0))]


@pytest.mark.costly(first=2)
@pytest.mark.parametrize("parts", [DENSE, BALL, SPECK, IN_GLUE], ids=["parts", "ball", "speck", "in glue"])
def test_a_flawless_scan_is_left_alone(parts):
    scan = measured(parts)
    default, plain = (reconstruct(scan, "fdk", size=24, corrections=each) for each in (None, ()))
    assert np.array_equal(default.values, plain.values)
    assert default.record["settings"]["corrections"] == ["blur", "hardening", "scatter"]


@pytest.mark.costly(first=2)
@pytest.mark.parametrize("parts", [DENSE, BALL], ids=["parts", "ball"])
@pytest.mark.parametrize(
    "flaws",
    [{"hardening": True, "scatter": 0.2, "blur": 1.0}, {"hardening": True}, {"scatter": 0.25}],
    ids=["all", "hardening", "scatter"],
)
def test_the_corrections_take_away_most_of_the_harm(parts, flaws):
    ideal, flawed = measured(parts), measured(parts, **flaws)
    best, corrected, plain = (
        reconstruct(scan, "tv", grid=exact.GRID, fast=True, corrections=corrections)
        for scan, corrections in ((ideal, ()), (flawed, None), (flawed, ()))
    )
    least, left, harm = (error_at_best_scale(volume, parts) ** 2 for volume in (best, corrected, plain))
    assert left - least < 0.3 * (harm - least)
    assert corrected.values.sum() == pytest.approx(plain.values.sum(), rel=0.02)
    assert "thick paths read" in " ".join(corrected.record["notes"])


def test_only_the_named_corrections_are_made():
    scan = measured(DENSE, hardening=True, scatter=0.2, blur=0.8)

    def found(**options):
        physics = reconstruct(scan, "fdk", size=16, **options).record["physics"]
        return {name for name in ("blur", "hardening", "scatter") if np.any(physics[name])}

    assert found(corrections=["hardening"]) == {"hardening"}
    assert found(corrections=["scatter", "blur"]) == {"scatter", "blur"}
    assert found(beam_hardening=0.1) == {"blur"}
    with pytest.raises(InputError, match="Cannot correct 'rings'"):
        found(corrections=["rings"])


def test_a_saved_scan_remembers_its_corrections_and_a_scan_toml_may_change_them(tmp_path):
    ball = diffnaf.Volume(exact.values(Grid(16, 3.0), BALL), Grid(16, 3.0))
    for name, physics in ("ideal", None), ("flawed", "random"):
        diffnaf.save_scan(diffnaf.simulate(ball, views=8, physics=physics), tmp_path / name)
    assert not diffnaf.load_scan(tmp_path / "ideal").corrections
    assert diffnaf.load_scan(tmp_path / "flawed").corrections == {"blur", "hardening", "scatter"}
    (tmp_path / "flawed/scan.toml").write_text('vectors = "vectors.txt"\nunit = "mm"\ncorrections = "Blur"')
    assert diffnaf.load_scan(tmp_path / "flawed").corrections == {"blur"}


def test_the_command_simulates_flaws_and_can_leave_them(run, tmp_path):
    np.save(tmp_path / "v.npy", exact.values(Grid(48, 1.0), DENSE))
    assert run("simulate", tmp_path / "v.npy", "-o", tmp_path / "scan", "--flawed", "--seed", 1)[0] == 0
    for options, corrected in ((), True), (("--corrections", "none"), False):
        status, told = run("reconstruct", tmp_path / "scan", "--method", "fdk", "-o", tmp_path / "a.nii", *options)
        assert status == 0
        assert ("Corrected beam hardening" in told) == corrected


# Aluminium's and copper's attenuation in 1/cm, from NIST's tables (Hubbell and Seltzer).
KEV = np.array([15, 20, 30, 40, 50, 60, 80, 100])
ALUMINIUM = 2.699 * np.array([7.955, 3.441, 1.128, 0.5685, 0.3681, 0.2778, 0.2018, 0.1704])
COPPER = 8.96 * np.array([74.05, 33.79, 10.92, 4.862, 2.613, 1.593, 0.763, 0.4584])


def through_aluminium(centimetres):
    """What a detector reads at 90 kV, behind 0.5 mm of aluminium and 0.1 mm of copper."""
    energies = np.arange(15.0, 90)
    aluminium, copper = (np.exp(np.interp(np.log(energies), np.log(KEV), np.log(mu))) for mu in (ALUMINIUM, COPPER))
    spectrum = (90 - energies) * np.exp(-0.05 * aluminium - 0.01 * copper)
    return -np.log(np.exp(-np.multiply.outer(centimetres, aluminium)) @ spectrum / spectrum.sum())


def test_a_stated_spectrum_straightens_the_readings():
    paths = np.linspace(0.4, 4, 10)
    readings, (bulk, soft) = through_aluminium(paths), hardening_of(90, "Aluminium", [("Cu", 0.1)])
    squared, saturating = hardening_terms(readings)
    before, after = readings / paths, (readings + bulk * squared + soft * saturating) / paths
    assert np.ptp(before) > 0.25 * before.mean()
    assert np.ptp(after) < 0.03 * after.mean()


def test_a_stated_spectrum_serves_where_the_views_cannot_tell(tmp_path):
    geometry = exact.turntable(np.arange(12) * 30, (20, 14))
    paths = exact.line_integrals(geometry, [(0.1, (0, 0, 0), (20, 20, 20), (0, 0, 0))])
    np.save(tmp_path / "views.npy", np.exp(-through_aluminium(paths)))
    text = 'unit = "mm"\nsource_to_axis = 120\nsource_to_detector = 200\npixel = 2.8\nangles = { arc = 360 }\n'
    text += 'images = "views.npy"\nvalues = "transmission"\ncalibrate = []\nblur = 0\nfocal_spot = "300 um"\n'
    (tmp_path / "scan.toml").write_text(text + 'voltage = 90\nmaterial = "aluminium"\nfilter = "0.1 mm copper"')
    scan = diffnaf.load_scan(tmp_path)
    assert scan.known == Known(hardening_of(90, "Al", [("copper", 0.1)]), 0, 0.3)
    record = reconstruct(scan, "fdk", size=8).record
    assert record["physics"]["hardening"] == scan.known.hardening
    assert "Did not estimate scatter" in " ".join(record["notes"])
    diffnaf.save_scan(scan, tmp_path / "saved")
    assert diffnaf.load_scan(tmp_path / "saved").known == scan.known

    for wrong, message in {
        "voltage = 90": "needs the key material",
        'voltage = 90000\nmaterial = "water"': "from 10 to 800 kV",
        'voltage = 90\nmaterial = "cheese"': "Unknown material 'cheese'",
        'voltage = 90\nmaterial = "water"\nfilter = "copper"': "a thickness and a material",
        "hardening = [-1, 0]": "must be 0 or more",
    }.items():
        (tmp_path / "scan.toml").write_text(text + wrong)
        with pytest.raises(InputError, match=message):
            diffnaf.load_scan(tmp_path)


@given(st.floats(0, 3), st.floats(0, 3))
def test_a_blurred_projector_has_its_adjoint_and_keeps_the_sum(rows, columns):
    plain = diffnaf.Projector(exact.full_turn(3, pixel=6, detector_shape=(12, 16)), Grid(6, 7.0))
    model, random = BlurredProjector(plain, np.array([rows, columns])), torch.Generator().manual_seed(0)
    volume, views = torch.rand(6, 6, 6, generator=random), torch.rand(3, 12, 16, generator=random)
    assert float((model(volume) * views).sum() / (volume * model.adjoint(views)).sum()) == pytest.approx(1, abs=1e-4)
    assert float(model[1:](volume).sum() / plain(volume)[1:].sum()) == pytest.approx(1, abs=1e-4)


def test_a_focal_spot_in_the_wrong_unit_is_refused(sparse_scan):
    with pytest.raises(InputError, match="focal_spot of 300 mm"):
        reconstruct(sparse_scan.knowing(Known(focal_spot=300)), "tv", size=16)


def test_a_stated_focal_spot_is_undone():
    geometry, spot = exact.turntable(np.arange(20) * 18, (42, 54), 1.9), 7.0
    on_the_detector = spot / 2.355 * (200 - 120) / 120
    views = gaussian_filter(exact.line_integrals(geometry), on_the_detector / 1.9, axes=(1, 2))
    told, untold = (
        error_at_best_scale(reconstruct(Scan(geometry, views, known=known), "tv", grid=exact.GRID), exact.ELLIPSOIDS)
        for known in (Known(focal_spot=spot), None)
    )
    assert told < 0.7 * untold


def test_each_sources_spectrum_is_evened_out():
    sizes = {"source_to_axis": 120, "source_to_detector": 200, "pixel": 2.8, "detector_shape": (34, 54)}
    geometry = diffnaf.source_arrays([0, 60, 120], sources=(2, 3), source_spacing=(24, 40), **sizes)
    scales = np.random.default_rng(0).normal(1, 0.02, 18)
    views = exact.line_integrals(geometry) * scales[:, None, None]
    volume = reconstruct(Scan(geometry, views, unknowns=["sources"]), "sart", size=16, corrections=["hardening"])
    assert np.abs(volume.record["physics"]["scales"] - scales / scales.mean()).max() < 0.005


def test_a_dense_material_hardens_only_the_rays_that_cross_it():
    grid, pin = Grid(24, 2.0), (0.3, (8, 0, 0), (4, 4, 4), (0, 0, 0))
    volume = diffnaf.Volume(exact.values(grid, [(0.02, *BALL[0][1:]), pin]), grid)
    plain, hardened = (
        diffnaf.simulate(volume, GEOMETRY[:2], photons=None, physics=physics).line_integrals
        for physics in (None, Physics(dense_hardening=0.2))
    )
    beside = exact.line_integrals(GEOMETRY[:2], [(1, pin[1], (9, 9, 9), pin[3])]) == 0
    np.testing.assert_allclose(hardened[beside], plain[beside], atol=1e-5)
    dense = 0.32 * 8
    assert (plain - hardened).max() == pytest.approx(dense - np.log1p(0.2 * dense) / 0.2, rel=0.15)
