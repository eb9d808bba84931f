"""Turntables that are described wrongly or in part. Each comes out right, or is refused by its cause."""

import exact
import numpy as np
import pytest

from diffnaf import GeometryError, InputError, calibrate, load_scan, reconstruct
from diffnaf.simulation.scanning import add_noise

TURN = np.arange(20) * 18.0
STATED = 'rotation = "anticlockwise"\naxis_offset = 0\nroll = 0\n'
QUICK = {"method": "tv", "fast": True, "size": 32}


@pytest.fixture
def described(tmp_path):
    """The scan of a true geometry, as read with these angles and more keys."""

    def load(true, angles=TURN, more="", parts=exact.ELLIPSOIDS, distances=(120, 200), views=None):
        np.save(tmp_path / "views.npy", add_noise(exact.line_integrals(true, parts), 3e4, np.random.default_rng(0)))
        (tmp_path / "scan.toml").write_text(
            f'unit = "mm"\nsource_to_axis = {distances[0]}\nsource_to_detector = {distances[1]}\npixel = 2.8\n'
            f'images = "views.npy"\nvalues = "line-integral"\nangles = {angles.tolist()}\n'
            f'angle_unit = "degrees"\n{more}'
        )
        return load_scan(tmp_path, views)

    return load


def moved(by, scale):
    return [
        (mu / scale, np.multiply(c, scale) + by, np.multiply(r, scale), turn) for mu, c, r, turn in exact.ELLIPSOIDS
    ]


def error_of(volume, parts=exact.ELLIPSOIDS):
    return exact.relative_error(volume.values, exact.values(volume.grid, parts))


@pytest.mark.costly
@pytest.mark.parametrize(
    ("angles", "more", "views"),
    [
        (TURN - 40, "", None),
        (np.random.default_rng(0).permutation(TURN + 90), "", None),
        (np.arange(30) * 12.0 + 7, 'axis = "horizontal"\n', 13),
        (TURN * 0.6 + 50, "", None),
        (np.arange(30) * 23.0 + 100, "rise_per_turn = 12\n", None),
        (TURN + 25, "rise_per_turn = 1.5\n", None),
    ],
    ids=["from -40", "any order", "horizontal, some views", "short arc", "helix", "gentle helix"],
)
def test_a_reversed_rotation_is_what_stating_it_gives(angles, more, views, described):
    blank = exact.turntable(angles, (32, 32))
    true = described(blank, angles, more + 'rotation = "clockwise"').geometry
    found = calibrate(described(true, angles, more, views=views), ["sense"])
    np.testing.assert_allclose(found.geometry.vectors, true.vectors[found.view_numbers], atol=1e-9)


@pytest.mark.parametrize("depth", [-12, 12])
def test_a_short_arc_is_given_no_direction_offset_or_roll_that_it_cannot_tell(depth, described):
    angles = np.linspace(-20, 20, 11)
    scan = described(exact.turntable(-angles, offset=3), angles, parts=moved((0, depth, 0), 1))
    found = calibrate(scan)
    assert np.array_equal(found.geometry.vectors, scan.geometry.vectors)
    assert "do not tell the rotation direction" in found.notes[-2]


@pytest.mark.costly
@pytest.mark.parametrize(
    ("true", "said", "message"),
    [
        (TURN, np.radians(TURN), "about 34[0-4]. They may be in radians"),
        (TURN * 1.03, TURN, "span 342 degrees.* about 35[0-4]"),
        (TURN * 0.9, TURN, "about (30[6-9]|310)"),
        (TURN, TURN / 2, "about 34[0-4]"),
        (TURN / 2, TURN, "about (169|17[0-3])"),
    ],
    ids=["radians", "3 % more", "10 % less", "a whole turn for a half", "half a turn for a whole"],
)
def test_a_wrong_step_is_refused_with_the_right_one(true, said, message, described):
    with pytest.raises(GeometryError, match=f"The angles are wrong.*{message}"):
        reconstruct(described(exact.turntable(true), said, "" if said[1] < 10 else STATED), **QUICK)


def test_exchanged_distances_are_refused(described):
    with pytest.raises(InputError, match="the detector beyond the axis"):
        described(exact.turntable(TURN), distances=(200, 120))


@pytest.mark.costly
@pytest.mark.parametrize(("columns", "offset"), [(22, 22), (28, -29)])
def test_a_half_fan_whose_offset_is_not_stated(columns, offset, described):
    volume = reconstruct(described(exact.turntable(TURN, (28, columns), offset=offset)), **QUICK)
    assert error_of(volume) < 0.1
    assert volume.grid.extent[0] > 42
    assert "% of the detector's width" in volume.record["notes"][-1]


@pytest.mark.costly
@pytest.mark.parametrize("distance", [24, 36])
def test_an_object_far_from_the_axis(distance, described):
    parts = moved((distance, 5, 0), 0.4)
    assert error_of(reconstruct(described(exact.turntable(TURN, (20, 44)), parts=parts), **QUICK), parts) < 0.15


def test_a_small_object_in_a_wide_field(described):
    parts = moved((4, 3, 2), 0.25)
    found = calibrate(described(exact.turntable(TURN, (24, 64), offset=7), parts=parts)).geometry
    assert np.abs(found.vectors - exact.turntable(TURN, offset=7).vectors)[:, :2].max() < 0.3


def test_a_roll_that_no_scanner_has_is_corrected_and_doubted(described):
    volume = reconstruct(described(exact.turntable(TURN, roll=8)), **QUICK)
    assert error_of(volume) < 0.1
    assert "rolled the detector by" in volume.record["notes"][-1]


@pytest.mark.parametrize("rows", [1, 2, 4, 8])
def test_few_rows_give_an_offset_and_no_roll(rows, described):
    rod = [(mu, (*c[:2], 0), (*r[:2], 1e4), (0, 0, turn[2])) for mu, c, r, turn in exact.ELLIPSOIDS]
    true = exact.turntable(TURN, (rows, 64), offset=-6)
    scan = described(true, more='rotation = "anticlockwise"', parts=rod)
    scan.line_integrals[:] *= np.random.default_rng(0).uniform(0.9, 1.1, (len(TURN), 1, 1))  # a roll would absorb it
    found = calibrate(scan).geometry
    assert np.abs(found.centre - true.centre).max() < 0.4
    assert np.abs(found.unit_steps - true.unit_steps).max() < np.radians(0.1)
