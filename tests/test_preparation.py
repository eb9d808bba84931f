"""Flawed detectors. Each case is reconstructed with default settings from exact projections."""

import json

import exact
import nrrd
import numpy as np
import pytest
import tifffile

from diffnaf import Scan, load_volume, prepare_scan, reconstruct
from diffnaf.simulation.scanning import add_noise

GEOMETRY = exact.turntable(np.arange(20) * 18)
TRUE = exact.line_integrals(GEOMETRY)
CLEAN = 40000 * np.exp(-TRUE)
FLAT = np.full(TRUE.shape[1:], 40000.0)
RANDOM = np.random.default_rng(0)
DRIFT = RANDOM.uniform(0.75, 1.1, (20, 1, 1))
GAIN, DARK = RANDOM.uniform(0.6, 1.4, FLAT.shape), RANDOM.uniform(500, 900, FLAT.shape)


def spoiled(reading, dtype=np.uint16, images=CLEAN):
    """Two pixels, a row and a column."""
    images = images.astype(dtype)
    images[:, 12, 15] = images[:, 3, 30] = images[:, 17] = images[:, :, 20] = reading
    return images


def patched(reading):
    images = CLEAN.astype(np.uint16)
    images[::2, 10:15, 12:18] = reading
    return images


CASES = {
    "flat and dark": (CLEAN * GAIN + DARK, {"flat": FLAT * GAIN + DARK, "dark": DARK}),
    "drift": ((CLEAN * DRIFT).astype(np.uint16), {}),
    "drift since the flat": (CLEAN * DRIFT * GAIN, {"flat": FLAT * GAIN}),
    "dead": (spoiled(0), {}),
    "dead, above 0": (spoiled(90), {}),
    "dead in the flat too": (spoiled(90), {"flat": spoiled(90, images=FLAT[None])}),
    "stuck": (spoiled(12000), {}),
    "saturated": (spoiled(65535), {}),
    "saturated in some views": (patched(65535), {}),
    "not finite": (spoiled(np.nan, float), {}),
    "infinite line integrals": (spoiled(np.inf, float, TRUE), {}),
    "at and below the dark level": (patched(0) + 400 * (patched(0) > 0) + 300, {"dark": FLAT * 0 + 700}),
    "clipped air": (np.minimum(CLEAN / 155, 255).round().astype(np.uint8), {}),
}


@pytest.mark.costly(first=3)
@pytest.mark.parametrize("case", CASES)
def test_flaws_are_corrected_or_masked(case):
    images, references = CASES[case]
    scan = prepare_scan(GEOMETRY, images, **references)
    assert np.abs(scan.line_integrals - TRUE)[scan.weights > 0].max() < 0.03
    assert (scan.weights > 0).mean() > 0.92
    exact.assert_right(reconstruct(scan))


def test_a_repeated_last_view_is_left_out():
    closed = exact.turntable(np.linspace(0, 359.99, 21))
    scan = prepare_scan(closed, exact.counts(closed))
    assert len(scan) == 20
    exact.assert_right(reconstruct(scan))


@pytest.mark.costly
@pytest.mark.parametrize("shape", [(1, 72), (56, 72)], ids=["columns", "pixels"])
def test_uneven_gain_is_removed_without_a_flat(shape):
    geometry = exact.turntable(np.arange(20) * 18, (56, 72), 1.4)
    true, pattern = exact.line_integrals(geometry), np.random.default_rng(1).normal(0, 0.03, shape)
    scan = prepare_scan(geometry, (40000 * np.exp(pattern - true)).astype(np.uint16))
    assert (scan.line_integrals - true).std() < 0.65 * pattern.std()
    exact.assert_right(reconstruct(scan, size=32))


@pytest.mark.parametrize("photons", [None, 1e4])
def test_an_objects_own_rings_and_sheets_are_left_alone(photons):
    geometry = exact.turntable(np.arange(20) * 18, (57, 73), 1.4)
    parts = [(0.05, (0, 0, 0), (r, r, r), (0, 0, 0)) for r in (20, 10)]
    parts += [(-0.05, (0, 0, 0), (r, r, r), (0, 0, 0)) for r in (19, 9)] + [(0.03, (0, 0, 0), (15, 15, 0.4), (0, 0, 0))]
    true = exact.line_integrals(geometry, parts)
    true = add_noise(true, photons, np.random.default_rng(0)) if photons else true
    scan = prepare_scan(geometry, 40000 * np.exp(-true))
    assert (scan.weights > 0).mean() > 0.999
    assert np.abs(scan.line_integrals - true)[scan.weights > 0].max() < 0.01


def test_an_object_that_fills_the_view_is_not_taken_for_air():
    geometry = exact.turntable(np.arange(20) * 18, (16, 22))
    true = exact.line_integrals(geometry, [(0.004, (1, -2, 0), (36, 30, 200), (0, 0, 0)), exact.ELLIPSOIDS[1]])
    scan = prepare_scan(geometry, np.exp(-true), values="transmission")
    np.testing.assert_allclose(scan.line_integrals, true, atol=1e-4)


def test_statistical_weights_help_behind_metal():
    parts = [*exact.ELLIPSOIDS, (0.45, (-6, 5, 0), (6, 5, 9), (0, 0, 0))]
    counts = np.random.default_rng(0).poisson(1500 * np.exp(-exact.line_integrals(GEOMETRY, parts)))
    scan = prepare_scan(GEOMETRY, counts, flat=FLAT * 0 + 1500)
    weighted, even = (reconstruct(s, "tv") for s in (scan, Scan(GEOMETRY, scan.line_integrals, scan.weights > 0)))
    truth = exact.values(weighted.grid, parts)
    assert scan.weights[(counts > 0) & (counts < 10)].mean() < 0.2
    assert np.abs(weighted.values - truth)[truth < 0.06].mean() < np.abs(even.values - truth)[truth < 0.06].mean()
    exact.assert_right(reconstruct(scan))


def test_fine_pixels_are_binned_as_they_are_read(write_folder, run, tmp_path):
    folder = write_folder()
    geometry = exact.turntable(np.arange(15) * 24, (280, 360), 0.28)
    np.savetxt(folder / "vectors.txt", geometry.vectors.reshape(-1, 12))
    for view in range(15):
        tifffile.imwrite(folder / f"view{view}.tif", exact.counts(geometry[[view]])[0])
    assert run("reconstruct", folder, "--size", 32, "--water", 0.02, "-o", tmp_path / "v.nrrd")[0] == 0
    volume = load_volume(tmp_path / "v.nrrd")
    record = json.loads(nrrd.read_header(str(tmp_path / "v.nrrd"))["diffnaf"])
    assert record["geometry"]["detector_shape"] == [93, 120]  # as coarse as calibration's finest grid allows
    exact.assert_shows_phantom(0.02 * (1 + volume.values / 1000), volume.grid.affine)


def test_beam_hardening():
    geometry = exact.turntable(np.arange(20) * 18, (56, 72), 1.4)
    paths = exact.line_integrals(geometry, [(0.06, *exact.ELLIPSOIDS[0][1:]), (-0.06, *exact.ELLIPSOIDS[2][1:])])
    scan = Scan(geometry, (np.sqrt(1 + 4 * 0.3 * paths.clip(min=0)) - 1) / (2 * 0.3))

    def body(strength):
        volume = reconstruct(scan, size=32, beam_hardening=strength)
        return volume.values[
            np.linalg.norm(exact.points_of(volume.values, volume.grid.affine) - (5, 0, 0), axis=-1) < 6
        ]

    assert body(None).mean() < 0.75 * 0.06
    assert body(0.3).mean() == pytest.approx(0.06, rel=0.02)
    assert body("auto").mean() == pytest.approx(0.06, rel=0.05)
