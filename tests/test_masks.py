"""What belongs to the scanner is masked or evened out, and what belongs to the object is kept."""

import exact
import numpy as np
import pytest
from detectors import AIR, BODY, INSERTS, TURN, assert_matches, ball, counts, even, places, prepared, spread, true
from scipy.ndimage import binary_dilation, gaussian_filter

from diffnaf import reconstruct

STILL = {
    "bead": (ball(1.0, (0, 0, 5), 0.9),),
    "small bead": (ball(2.0, (0, 0, 0), 0.5),),
    "large bead": (ball(0.5, (0, 0, 0), 2.5),),
    "bead in air": (ball(1.0, (0, 0, 19), 0.9), ball(1.0, (0, 0, 0), 0.9)),
    "bead just off the axis": (ball(1.0, (0.6, 0.3, 0), 0.9),),
    "wire": (ball(0.8, (0, 0, 0), 0.5, 0.5, 900),),
    "short wire": (ball(0.8, (0, 0, 0), 0.5, 0.5, 4),),
    "bore": (ball(0.06, (0, 0, 0), 8), ball(-0.08, (0, 0, 0), 1, 1, 6)),
    "thin tube": (ball(0.3, (0, 0, 0), 25, 25, 900), ball(-0.3, (0, 0, 0), 24.7, 24.7, 900)),
    "wide sheet": (ball(0.01, (0, 0, 0), 45, 45, 0.8),),
}


@pytest.mark.parametrize(("part", "scanner"), [*spread(STILL), ("wire", "one row"), ("bead", "short arc")])
def test_matter_that_stays_in_place_is_kept(part, scanner):
    for rays_across, flat in (1, even(scanner)), (3, None):
        expected = true(scanner, BODY + STILL[part], rays_across)
        assert_matches(prepared(counts(expected), scanner, flat=flat), expected, 0.015, kept=1)


@pytest.mark.parametrize("offset", [-7, 4])
@pytest.mark.parametrize("part", ["bead", "wire", "thin tube"])
def test_matter_on_an_axis_whose_offset_is_still_unknown(part, offset):
    expected = exact.line_integrals(exact.turntable(TURN, (56, 96), 1.4, offset), BODY + STILL[part], 1)
    scan = prepared(counts(expected), exact.turntable(TURN, (56, 96), 1.4), unknowns=["offset", "roll"])
    assert_matches(scan, expected, 0.015, kept=1)


FLAWS = {
    "4 by 4": np.s_[26:30, 41:45],
    "7 by 6": np.s_[20:27, 48:54],
    "on the outline": np.s_[24:29, 55:61],
    "in air": np.s_[3:8, 5:9],
    "in a corner": np.s_[:4, :4],
    "one pixel": np.s_[30, 22],
    "part of a row": np.s_[20, 10:30],
    "part of a column": np.s_[:30, 47],
    "four columns": np.s_[:, 45:49],
    "three rows": np.s_[12:15],
}


@pytest.mark.parametrize(("flaw", "gain"), spread(FLAWS, (0.02, 0.7, 0.33, 1.5)))
def test_weak_and_hot_pixels_are_masked(flaw, gain):
    gains = np.ones(true().shape[1:])
    gains[FLAWS[flaw]] = gain
    for flat, unknowns in (None, ["offset"]), (even(), []):
        scan = prepared(counts(true(), AIR * gains), flat=flat, unknowns=unknowns)
        assert not scan.weights[:, gains != 1].any()
        assert_matches(scan, true(), 0.015, kept=(gains == 1).mean() - 0.01 - 0.1 * (flaw == "in a corner"))


@pytest.mark.parametrize("scanner", ["six views", "one row", "on its side", "stationary"])
def test_a_cluster_of_uneven_pixels_on_other_scanners(scanner):
    gains, (down, across) = np.ones(true(scanner).shape), places(scanner)
    cluster = (np.abs(down - 0.15 * (len(down) > 1)) < 0.07) & (np.abs(across - 0.3) < 0.04)
    views = slice(8 if scanner == "stationary" else None)  # one panel's
    gains[views, cluster] = np.random.default_rng(0).uniform(0.2, 0.7, cluster.sum())
    scan = prepared(counts(true(scanner), AIR * gains), scanner)
    assert not scan.weights[gains != 1].any()
    assert_matches(scan, true(scanner), 0.015, kept=0.95)


def beams(scanner):
    down, across = places(scanner)
    radius = np.hypot(down, across)
    blades = np.abs(down) < 0.85
    return {
        "two blades": 0.02 + 0.98 * blades,
        "blades that cut the object": 0.02 + 0.98 * (np.abs(down) < 0.45),
        "one side blade": 0.05 + 0.95 * (across > -0.9),
        "black frame": 1.0 * (blades & (np.abs(across) < 0.92)),
        "soft frame": 0.03 + 0.97 * gaussian_filter(1.0 * (blades & (np.abs(across) < 0.92)), 1),
        "round screen": 0.01 + (radius < 0.98),
        "vignetting": 1 - 0.25 * radius**2 + 0.05 * across,
        "strong vignetting": np.exp(-0.5 * radius**2),
        "heel effect": np.exp(0.15 * down + 0.05 * across),
        "round screen with vignetting": 0.01 + (radius < 1) * np.exp(-0.3 * radius**2),
    }


@pytest.mark.parametrize(
    ("beam", "scanner"), spread(beams("turntable"), ("turntable", "stationary", "on its side", "one row", "short arc"))
)
def test_collimators_screens_and_vignetting_without_a_flat(beam, scanner):
    lit = beams(scanner)[beam]
    scan = prepared(counts(true(scanner), AIR * lit), scanner)
    assert not scan.weights[:, lit < 0.1].any()
    assert_matches(scan, true(scanner), 0.03, kept=(~binary_dilation(lit < 0.5, iterations=5)).mean())


@pytest.mark.parametrize(
    "part",
    [
        ball(0.15, (0, 0, 0), 20, 20, 900),
        ball(0.15, (0, 0, -25), 22, 22, 9),
        ball(0.04, (0, 0, -60), 70, 70, 45),
        ball(0.1, (0, 0, 0), 31),
        ball(0.1, (25, 0, -20), 16),
    ],
    ids=["rod", "pedestal", "wide base", "ball that touches the sides", "clamp"],
)
@pytest.mark.parametrize("scanner", ["turntable", "stationary"])
def test_dense_matter_at_the_edge_is_no_collimator(part, scanner):
    expected = true(scanner, (*BODY, part))
    assert_matches(prepared(counts(expected), scanner), expected, 0.015, kept=1)


def test_a_half_fan_of_a_dense_rod_is_no_collimator():
    geometry = exact.turntable(TURN, (40, 50), 1.4, offset=24)
    expected = exact.line_integrals(geometry, [ball(0.08, (0, 0, 0), 25, 25, 900), *INSERTS])
    assert_matches(prepared(counts(expected), geometry), expected, kept=1)


@pytest.mark.parametrize("scanner", ["turntable", "one row", "stationary"])
@pytest.mark.parametrize("metal", [ball(2, (-6, 5, 0), 6), ball(1.5, (0, 0, 0), 7, 7, 900), ball(4, (0, 0, 0), 3.2)])
@pytest.mark.parametrize("dark", [0, 300])
def test_starved_rays_give_a_lower_bound(scanner, metal, dark):
    expected = true(scanner, (*BODY, metal))
    images = counts(expected, 10000) + dark + (np.random.default_rng(1).normal(0, 3, expected.shape) if dark else 0)
    scan = prepared(images.round().astype(np.uint16), scanner, dark=even(scanner, dark) if dark else None)
    starved = expected > 12
    assert starved.any()
    assert (scan.weights[starved] > 0).all()
    assert 6.5 < scan.line_integrals[starved].min() < scan.line_integrals.max() + 1e-6 < 10.5
    assert np.abs(scan.line_integrals - expected)[expected < 2].mean() < 0.015


@pytest.mark.parametrize("method", ["tv", "fdk"])
def test_metal_that_starves_rays_is_solid(method):
    scan = prepared(counts(true(parts=(*BODY, ball(1.5, (-6, 5, 0), 6))), 10000))
    volume = reconstruct(scan, method, size=32)
    core = np.linalg.norm(exact.points_of(volume.values, volume.grid.affine) - (-6, 5, 0), axis=-1) < 3
    assert volume.values[core].min() > 0.4
