from dataclasses import replace

import exact
import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from diffnaf import Geometry, GeometryError, Scan, calibrate, reconstruct, source_arrays
from diffnaf.simulation.scanning import add_noise

TURN = np.arange(20) * 18.0
AXIS = ["sense", "offset", "roll"]


def measured(true, told, unknowns=(), photons=2e4):
    return Scan(told, add_noise(exact.line_integrals(true), photons, np.random.default_rng(0)), unknowns=unknowns)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("angles", "offset", "roll"), [(TURN, 1, 1), (-TURN, -9, 3), (TURN / 2, 4, -2)], ids=["small", "large", "half turn"]
)
def test_the_axis_is_found(angles, offset, roll):
    true = exact.turntable(angles, (42, 60), 2, offset, roll)
    scan = calibrate(measured(true, exact.turntable(np.abs(angles), (42, 60), 2), AXIS))
    assert np.abs(scan.geometry.vectors - true.vectors)[:, :2].max() < 0.2
    assert np.abs(scan.geometry.unit_steps - true.unit_steps).max() < np.radians(0.3)
    said = [float(word) for word in scan.notes[-1].split() if word[0] in "+-"]
    assert said == pytest.approx([offset, roll], abs=0.6)
    assert not scan.unknowns


def test_the_side_of_the_level_rays_is_found():
    true, told = (exact.turntable(TURN, (34, 36), lift=lift) for lift in (14, -14))
    scan = calibrate(measured(true, told, ["height"]))
    np.testing.assert_allclose(scan.geometry.centre - scan.geometry.source, true.centre - true.source, atol=1e-6)


@pytest.mark.parametrize("photons", [300, 1e6])
@pytest.mark.parametrize("unknowns", [AXIS, ["sources"], ["wobble"]], ids=["axis", "sources", "wobble"])
def test_a_right_geometry_is_left_alone(unknowns, photons):
    true = exact.turntable(TURN)
    assert np.array_equal(calibrate(measured(true, true, unknowns, photons)).geometry.vectors, true.vectors)


def test_a_sense_that_the_views_cannot_tell_is_said_to_be_open():
    geometry = exact.turntable(TURN)
    ball = exact.line_integrals(geometry, [(0.02, (0, 0, 0), (15, 15, 15), (0, 0, 0))])
    assert "mirror image" in calibrate(Scan(geometry, ball, unknowns=["sense"])).notes[0]


def test_misplaced_sources_cost_little():
    sizes = {"source_to_axis": 120, "source_to_detector": 200, "pixel": 1.8, "detector_shape": (50, 72)}
    told = source_arrays([0, 45, 90, 135], sources=(2, 3), source_spacing=(20, 30), **sizes)
    errors, vectors = np.random.default_rng(0).normal(size=(24, 3)), told.vectors.copy()
    errors -= errors.mean(0)  # an error common to all only shifts the object, which no view can tell
    vectors[:, 0] += errors / np.linalg.norm(errors, axis=1).mean()
    true, truth = Geometry(vectors, told.detector_shape), exact.values(exact.GRID)
    best, worst, calibrated = (
        20 * np.log10(exact.relative_error(reconstruct(scan, "tv", grid=exact.GRID).values, truth))
        for scan in (measured(true, true), measured(true, told), measured(true, told, ["sources"]))
    )
    assert calibrated < min(best + 0.5, worst - 1.5)


def in_pixels(found, true):
    """The RMS distance between the shadows of points in the object, once it is shifted and turned to suit."""
    points = np.random.default_rng(0).uniform(-15, 15, (50, 3))

    def errors(motion):
        moved = Rotation.from_rotvec(motion[:3]).apply(points) + motion[3:]
        return (np.stack(found.locate(moved)[:2]) - np.stack(true.locate(points)[:2])).ravel()

    return np.sqrt(np.mean(least_squares(errors, np.zeros(6)).fun ** 2))


def test_a_turntables_wobble_is_taken_out():
    told = exact.turntable(TURN, (42, 54), 1.9)
    true = told.shifted(np.random.default_rng(0).normal(0, 0.12, (20, 3)))
    found = calibrate(measured(true, told, ["wobble"]))
    assert in_pixels(found.geometry, true) < in_pixels(told, true) / 4
    assert "seldom" not in " ".join(found.notes)
    jolted = told.shifted(np.outer(np.arange(20) > 11, [0, 0, 1.5]))
    assert "the object moved" in calibrate(measured(jolted, told, ["wobble"])).notes[-1]


def test_panels_are_given_their_own_errors():
    sizes = {"source_to_axis": 120, "source_to_detector": 200, "pixel": 2.4, "detector_shape": (40, 60)}
    told = source_arrays([0, 45, 90, 135], sources=(2, 3), source_spacing=(20, 30), **sizes)
    true = told.with_panels_moved(np.random.default_rng(0).normal(0, 0.7, (4, 3))[told.panels()])
    true = true.rolled(np.array([1, -1, 0.8, -0.6])[told.panels()])
    found = calibrate(measured(true, told, ["sources"])).geometry
    assert in_pixels(found, true) < in_pixels(told, true) / 5
    assert np.linalg.norm(found.source - told.source, axis=1).mean() < 0.3


WRONG = {
    "shuffled": lambda images: images[np.random.default_rng(0).permutation(20)],
    "half the angles": lambda images: images[np.arange(20) // 2],
    "axis on its side": lambda images: images.mT,
    "far off centre": lambda images: np.roll(images, 4, 2),
}


@pytest.mark.costly
@pytest.mark.parametrize("spoil", WRONG.values(), ids=WRONG)
def test_a_geometry_that_cannot_explain_the_views_is_an_error(spoil):
    scan = exact.scan(exact.turntable(TURN, (36, 36)))
    scan = replace(scan, line_integrals=spoil(scan.line_integrals))
    with pytest.raises(GeometryError, match=r"Likely causes: angles.*`force`"):
        reconstruct(scan, "fdk")
    assert "fits the views poorly" in reconstruct(scan, "fdk", force=True).record["notes"][-1]


@pytest.mark.parametrize("scale", [0, 0.05, 1])
def test_noise_is_no_mismatch(scale):
    geometry = exact.turntable(TURN)
    noisy = add_noise(scale * exact.line_integrals(geometry), 50, np.random.default_rng(0))
    assert not reconstruct(Scan(geometry, noisy), "fdk").record["notes"]
