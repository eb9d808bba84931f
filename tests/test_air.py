"""The level of air, and what images hold. Prepared views are compared with exact ones."""

import exact
import numpy as np
import pytest
from detectors import (
    AIR,
    BODY,
    INSERTS,
    SCANNERS,
    TURN,
    assert_matches,
    ball,
    counts,
    even,
    places,
    prepared,
    spread,
    true,
)
from scipy.ndimage import gaussian_filter

from diffnaf import InputError

WIDE = {
    "rod": (ball(0.02, (0, 0, 0), 50, 50, 900), *INSERTS),
    "light rod with a dense core": (ball(0.006, (0, 0, 0), 55, 55, 900), ball(0.15, (5, 3, 0), 7)),
    "oval off the axis": (ball(0.015, (8, -5, 0), 70, 52, 900), *INSERTS),
    "ball": (ball(0.015, (0, 0, 0), 60), *INSERTS),
    "rod with a bore": (ball(0.02, (0, 0, 0), 45, 45, 900), ball(-0.02, (0, 0, 0), 12, 12, 900), *INSERTS),
    "rod with a cavity": (ball(0.02, (0, 0, 0), 45, 45, 900), ball(-0.02, (3, 0, 0), 18)),
}
MOVING = "turntable", "one row", "six views", "on its side", "short arc"
GENTLE = {
    "tank": (ball(0.005, (0, 0, 0), 78, 78, 9000), ball(0.2, (5, 3, 0), 7)),
    "pipe": (ball(0.04, (0, 0, 0), 70, 70, 9000), ball(-0.04, (0, 0, 0), 62, 62, 9000), *BODY),
}


@pytest.mark.parametrize(
    ("case", "scanner"), spread([(1, 1), (2, 1), (0.4, 1), (30, 1), (1.1, 0.1), (0.7, 0.1), (3, 0.1)])
)
def test_a_flat_of_any_brightness(case, scanner):
    factor, density = case
    expected, gain = density * true(scanner), np.random.default_rng(1).uniform(0.8, 1.2, even(scanner).shape)
    scan = prepared(counts(expected, AIR * gain), scanner, flat=AIR * gain * factor)
    assert_matches(scan, expected, 0.012 / density)


@pytest.mark.parametrize("scanner", SCANNERS)
@pytest.mark.parametrize(("air", "density", "within"), [(AIR, 1, 0.015), (AIR, 0.1, 0.1), (500, 2, 0.1)])
def test_no_flat(scanner, air, density, within):
    expected = density * true(scanner)
    drift = np.random.default_rng(1).uniform(0.8, 1.2, (len(expected), 1, 1))
    scan = prepared(counts(expected, air * drift), scanner)
    assert_matches(scan, expected, within)
    assert abs((scan.line_integrals - expected).mean()) < 0.015 * expected.max()


def test_a_flat_of_another_brightness_with_glare():
    through = np.exp(-true())
    through = 0.92 * through + 0.08 * gaussian_filter(through, (0, 7, 7), mode="nearest")
    assert_matches(prepared(counts(-np.log(through)), flat=even() * 2), -np.log(through), 0.015)
    assert_matches(prepared(counts(-np.log(through))), -np.log(through), 0.015)


@pytest.mark.parametrize(("part", "scanner"), spread(WIDE, MOVING) + spread(GENTLE, MOVING[:1] + MOVING[2:]))
def test_a_right_flat_or_air_is_kept_where_the_object_fills_the_views(part, scanner):
    expected = true(scanner, (WIDE | GENTLE)[part])
    assert_matches(prepared(counts(expected), scanner, flat=even(scanner)), expected, 0.012)
    assert_matches(prepared(counts(expected), scanner, air=AIR), expected, 0.015)
    assert_matches(prepared(expected, scanner, values="line-integral"), expected, 1e-6, kept=1)


@pytest.mark.parametrize("air", [AIR, 2000])
@pytest.mark.parametrize(("part", "scanner"), spread(WIDE, MOVING))
def test_no_air_and_no_flat_is_refused(part, scanner, air):
    with pytest.raises(InputError, match=r"[Nn]o air is in sight.*flat.*air ="):
        prepared(counts(true(scanner, WIDE[part]), air), scanner)


def test_a_dim_flat_is_refused_where_no_air_can_correct_it():
    with pytest.raises(InputError, match="brighter than the flat"):
        prepared(counts(true(parts=WIDE["light rod with a dense core"])), flat=even() / 4)


@pytest.mark.parametrize("scanner", ["short arc", "turntable"])
def test_a_plate_that_fills_some_or_all_views(scanner):
    width = 9000 if scanner == "short arc" else 75
    expected = true(scanner, (ball(0.05, (0, 0, 0), width, 4, 9000), ball(0.1, (6, 0, 3), 3)))
    assert_matches(prepared(counts(expected), scanner, flat=even(scanner)), expected)
    assert_matches(prepared(counts(expected), scanner, air=AIR), expected)


@pytest.mark.parametrize("flat", [None, 2 * even()])
def test_air_in_only_some_views(flat):
    expected = true(parts=(ball(0.02, (0, 0, 0), 48, 18, 900), *INSERTS))
    assert_matches(prepared(counts(expected), flat=flat), expected)
    flicker = np.random.default_rng(0).uniform(0.4, 1.4, len(TURN))
    with pytest.raises(InputError, match="jumps from view to view"):
        prepared(counts(expected, AIR * flicker[:, None, None]), flat=flat)
    assert_matches(prepared(counts(expected, AIR * flicker[:, None, None]), flat=flat, gain=flicker), expected)


@pytest.mark.parametrize(("offset", "scanner"), spread([-2, -0.1, 0.05, 0.4, 3, -0.3], each=1))
def test_line_integrals_whose_air_is_not_0(scanner, offset):
    noisy = -np.log(counts(true(scanner)) / AIR)
    assert_matches(prepared(noisy + offset, scanner), true(scanner), 0.015)
    assert np.array_equal(prepared(noisy, scanner).line_integrals, noisy.astype(np.float32))


@pytest.mark.parametrize("scanner", ["turntable", "one row"])
@pytest.mark.parametrize(("top", "excess"), [(65535, 1.08), (65535, 1.22), (65535, 1.5), (4095, 1.3), (15000, 1.25)])
def test_clipped_air_is_refused_until_its_level_is_stated(scanner, top, excess):
    images = counts(true(scanner), top * excess, top)
    for detector in {}, {"flat": even(scanner, top)}, {"flat": even(scanner, top / 2)}:
        with pytest.raises(InputError, match=r"overexposed.*air ="):
            prepared(images, scanner, **detector)
    scan = prepared(images, scanner, air=top * excess)
    assert_matches(scan, true(scanner), 0.04, kept=0.3)


@pytest.mark.parametrize(("excess", "scanner"), spread([0.995, 1, 1.005]))
@pytest.mark.parametrize("top", [255, 65535])
def test_air_that_only_touches_the_ceiling(scanner, excess, top):
    images = (counts(true(scanner)) * (excess * top / AIR)).round().clip(0, top).astype(np.min_scalar_type(top))
    assert_matches(prepared(images, scanner), true(scanner), 0.02, kept=0.95)


@pytest.mark.parametrize("peak", [66000, 75000, 85000])
def test_air_that_is_clipped_only_where_the_beam_is_brightest(peak):
    down, across = places()
    expected = 0.8 * true(parts=(ball(0.04, (2, 1, 0), 12, 9, 11), BODY[1]))
    assert_matches(prepared(counts(expected, peak * np.exp(-0.4 * (down**2 + across**2)))), expected, 0.04, kept=0.85)


@pytest.mark.parametrize("scanner", ["turntable", "one row", "stationary"])
@pytest.mark.parametrize(
    ("air", "zero", "kind"), [(AIR, 32768, "i2"), (20000, 32768, "i2"), (4000, 2048, "i2"), (AIR, 25000, "f4")]
)
def test_signed_counts_need_a_dark(scanner, air, zero, kind):
    images = (counts(true(scanner), air).astype(int) - zero).astype(kind)
    with pytest.raises(InputError, match=r"signed.*Give a dark"):
        prepared(images, scanner)
    assert_matches(prepared(images, scanner, dark=even(scanner, -zero)), true(scanner), 0.04)


def test_signed_counts_that_all_lie_above_0_are_told_by_their_noise():
    images = (counts(0.5 * true(), 60000).astype(int) - 32768).astype(np.int16)
    assert images.min() > 0
    with pytest.raises(InputError, match="signed"):
        prepared(images)
    assert_matches(prepared(counts(0.5 * true(), 30000).astype(np.int16)), 0.5 * true())


def test_unsigned_counts_that_are_marked_as_signed():
    assert_matches(prepared(counts(true(), 50000).astype(np.int16)), true())


def inverted(scanner, parts):
    images = counts(true(scanner, parts))
    return {
        "16 bits": 65535 - images,
        "8 bits": 255 - (images / 170).round().astype(np.uint8),
        "no noise": (65535 - AIR * np.exp(-true(scanner, parts))).astype(np.uint16),
        "air at 0": images.max() - images,
        "floats": 65535.0 - images,
        "logarithms": (20000 * np.log(1.03 * AIR / images.clip(1)).clip(0, 3.2)).astype(np.uint16),
    }


@pytest.mark.parametrize("scanner", ["turntable", "one row", "stationary"])
@pytest.mark.parametrize("parts", [BODY, (ball(0.1, (1, 0, 0), 18, 17, 900), BODY[1])], ids=["body", "dense rod"])
def test_inverted_images_are_refused(scanner, parts):
    for images in inverted(scanner, parts).values():
        with pytest.raises(InputError, match="inverted"):
            prepared(images, scanner)


def test_inverted_images_with_a_flat_or_with_a_dark_too():
    images, flat = 65535 - (counts(true()) + 900), 65535 - (even() + 900)
    with pytest.raises(InputError, match="inverted"):
        prepared(images, flat=flat)
    assert_matches(prepared(images, flat=flat, dark=65535 - even(level=900)), true())


def test_a_plate_with_holes_is_taken_as_stated():
    holes = [ball(-0.1, (x, 0, z), 3, 3.9, 3) for x in (-12, 0, 12) for z in (-8, 8)]
    expected = true("short arc", (ball(0.1, (0, 0, 0), 9000, 4, 9000), *holes))
    for detector in {"air": AIR}, {"flat": even("short arc")}:
        assert_matches(prepared(counts(expected), "short arc", **detector), expected, 0.015)


@pytest.mark.parametrize("scanner", ["turntable", "one row", "stationary"])
def test_values_that_are_declared_wrongly(scanner):
    images = counts(true(scanner))
    for wrong, cure in (images, "intensity"), (images // 170, "intensity"), (images / AIR, "transmission"):
        with pytest.raises(InputError, match=f"`values` {cure}"):
            prepared(wrong, scanner, values="line-integral")
    for values in "intensity", "transmission":
        with pytest.raises(InputError, match="`values` line-integral"):
            prepared(-np.log(images / AIR), scanner, values=values)
    for scale in 1, 100 / AIR:
        assert_matches(prepared(images * scale, scanner, values="transmission"), true(scanner), 0.015)


def test_counts_called_transmission_with_no_air_are_refused():
    with pytest.raises(InputError, match="No air"):
        prepared(counts(true(parts=WIDE["rod"])), values="transmission")


def test_a_helix_passes_from_air_into_a_wide_part():
    geometry = exact.turntable(np.arange(30) * 40, (20, 72), 1.4)
    heights = np.linspace(-45, 30, 30)[:, None, None] * np.outer([1, 1, 0, 0], [0, 0, 1])
    geometry = type(geometry)(geometry.vectors + heights, geometry.detector_shape)
    expected = exact.line_integrals(geometry, [*BODY, ball(0.015, (0, 0, 45), 60, 50, 30)])
    assert_matches(prepared(counts(expected), geometry), expected)
