"""Mishaps at the detector. Each gives the right views, or is refused by its cause."""

import numpy as np
import pytest
from detectors import AIR, BODY, SCANNERS, assert_matches, ball, counts, even, places, prepared, true

from diffnaf import InputError

NOISE = np.random.default_rng(2).normal(0, 8, true().shape[1:])
FRAMES = {
    "zeros": 0 * NOISE,
    "source off": 300 + NOISE,
    "flash": 0 * NOISE + 65535,
    "object out": AIR + 25 * NOISE,
    "sent twice": counts(true())[4],
    "misfire": counts(true()[5], AIR / 200) + 300,
}


@pytest.mark.parametrize("flat", [None, even()], ids=["no flat", "flat"])
@pytest.mark.parametrize("frame", FRAMES)
def test_a_spoiled_frame_is_left_out(frame, flat):
    images = counts(true())
    images[5] = FRAMES[frame]
    scan = prepared(images, flat=flat)
    assert_matches(scan, np.delete(true(), 5, 0))
    assert np.array_equal(scan.geometry.vectors, np.delete(SCANNERS["turntable"].vectors, 5, 0))
    assert any("Left out view 6 " in note for note in scan.notes)


@pytest.mark.parametrize("scanner", ["turntable", "stationary"])
def test_frames_before_the_source_came_on(scanner):
    down, across = places(scanner)
    images = counts(true(scanner), AIR * (1 - 0.2 * (down**2 + across**2))) + 300
    images[:3] = np.random.default_rng(0).normal(300, 8, images[:3].shape)
    assert_matches(prepared(images, scanner, dark=even(scanner, 300)), true(scanner)[3:], 0.03)


def test_a_weak_pulse_is_kept_and_counts_for_less():
    brightness = np.where(np.arange(16) == 5, 0.2, 1)[:, None, None]
    scan = prepared(counts(true(), 5000 * brightness), flat=even(level=5000))
    assert_matches(scan, true(), 0.03)
    assert scan.weights[5].mean() < 0.6 * scan.weights[4].mean()


def test_the_lost_half_of_a_frame_is_masked():
    images = counts(true())
    images[5, 30:] = 0
    scan = prepared(images)
    assert not scan.weights[5, 30:].any()
    assert_matches(scan, true(), kept=0.96)


@pytest.mark.parametrize("scanner", ["turntable", "one row"])
@pytest.mark.parametrize("parts", [BODY, (ball(0.03, (8, 3, 0), 12),)], ids=["body", "ball"])
def test_a_flat_with_the_object_in_it_is_refused(scanner, parts):
    images = counts(true(scanner, parts))
    with pytest.raises(InputError, match="object was in it"):
        prepared(images, scanner, flat=images[0])


def test_a_flat_with_dust_and_a_filters_edge_is_used():
    down, across = places()
    beam = AIR * (1 - 0.3 * (down + 0.3 * across > 0.2)) * (1 - 0.2 * np.exp(-90 * (down**2 + (across - 0.3) ** 2)))
    assert_matches(prepared(counts(true(), beam), flat=counts(0 * down, beam)), true())


def test_flat_and_dark_exchanged():
    dark = np.random.default_rng(0).uniform(500, 900, even().shape).round()
    assert_matches(prepared(counts(true()) + dark, flat=dark, dark=even() + dark), true())


def test_a_dark_that_was_already_subtracted_is_refused():
    with pytest.raises(InputError, match="already subtracted"):
        prepared(counts(3 * true(), 12000), flat=even(level=12000), dark=even(level=2000))


def test_a_saturated_flat_is_not_used():
    down, across = places()
    beam = AIR * (1 - 0.2 * (down**2 + across**2))
    assert_matches(prepared(counts(true(), beam), flat=counts(0 * down, 2 * beam)), true(), 0.02)


@pytest.mark.parametrize("ink", [0, 52000, 65535])
def test_a_burnt_in_label_and_counter_are_masked(ink):
    images, written = counts(true()), np.zeros(true().shape, bool)
    written[:, 2:7, 3:30] = np.random.default_rng(0).random((5, 27)) < 0.4
    written[:, 49:54, 60:69] = np.random.default_rng(1).random((16, 5, 9)) < 0.4
    images[written] = ink
    scan = prepared(images)
    assert not scan.weights[written].any()
    assert_matches(scan, true(), kept=0.95)


def test_direct_hits_are_masked():
    images, hits = counts(true(), 15000), np.random.default_rng(3).random(true().shape) < 0.004
    images[hits] += 25000
    scan = prepared(images, flat=even(level=15000))
    assert not scan.weights[hits].any()
    assert_matches(scan, true(), 0.015)


@pytest.mark.parametrize(("air", "full"), [(70000, 65536), (65600, 65536), (90000, 65536), (4600, 4096)])
def test_counts_that_wrapped_round_are_refused(air, full):
    images = (np.random.default_rng(0).poisson(air * np.exp(-true())) % full).astype(np.uint16)
    with pytest.raises(InputError, match="overflowed"):
        prepared(images)
