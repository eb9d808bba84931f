import exact
import numpy as np
import pytest
import torch

from diffnaf import Geometry, Grid, InputError, Scan, reconstruct
from diffnaf.methods.fields.hashing import HashLevel
from diffnaf.simulation.scanning import add_noise

TRUTH = exact.values(exact.GRID)
SMALL_GRID = exact.GRID.with_size(20)
METHODS = ["fdk", "diff-naf-plus", "sart", "tv", "naf", "diff-naf"]  # costly tests always run the first few
QUICK = {"fdk": None, "sart": None, "tv": 40, "naf": 60, "diff-naf": 30, "diff-naf-plus": 40}
RANDOM = np.random.default_rng(0)
UNEVEN = np.linspace(0, 2 * np.pi, 120, endpoint=False)
CIRCLES = {
    "full": exact.full_turn(90),
    "short": exact.circle(np.linspace(30, 240, 70)),
    "short, backwards across zero": exact.circle(np.linspace(100, -150, 70)),
    "uneven": exact.circle(np.degrees(UNEVEN + 0.6 * np.sin(UNEVEN))),
    "random and shuffled": exact.circle(RANDOM.uniform(0, 360, 150)),
    "last view repeats the first": exact.circle(np.linspace(0, 360, 73)),
    "two turns": exact.circle(np.arange(120) * 6),
    "offset and rolled": exact.with_panels_turned(exact.full_turn(90, offset=(3, 4)), roll=1),
    "half fan": exact.full_turn(120, detector_shape=(52, 36), offset=(0, 20)),
    "half fan, the other way": exact.circle(np.arange(120) * -3, detector_shape=(52, 36), offset=(0, -20)),
    "tilted axis": exact.turned(exact.full_turn(90, detector_shape=(68, 68)), (40, 25, 0)),
    "axis along the rows": exact.full_turn(90).transposed(),
}


def steps(method, count):
    return None if method == "fdk" else count


@pytest.mark.parametrize("geometry", CIRCLES.values(), ids=CIRCLES)
def test_fdk_is_right_on_circular_scans(geometry):
    volume = reconstruct(exact.scan(geometry), "fdk", grid=exact.GRID)
    exact.assert_shows_phantom(volume.values, volume.grid.affine, tolerance=0.02)
    assert exact.relative_error(volume.values[TRUTH > 0], TRUTH[TRUTH > 0]) < 0.1


def helix():
    circle = exact.full_turn(24)
    return Geometry(
        circle.vectors + np.linspace(-10, 10, 24)[:, None, None] * np.outer([1, 1, 0, 0], [0, 0, 1]), (52, 68)
    )


@pytest.mark.parametrize(
    "geometry",
    [
        exact.stationary(),
        helix(),
        exact.circle(np.arange(24) * 9, offset=(0, 35)),
        exact.with_panels_turned(exact.full_turn(24), 30),
    ],
    ids=["stationary", "helix", "half fan on an arc", "rolled"],
)
def test_fdk_refuses_other_scans(geometry):
    with pytest.raises(InputError, match=r"FDK needs a circular scan.*`method` tv"):
        reconstruct(exact.scan(geometry), "fdk", size=16)


@pytest.mark.costly(first=2)
@pytest.mark.parametrize("method", METHODS[1:])
def test_iterative_methods_beat_fdk_on_few_views(method, sparse_scan):
    volume, baseline = (
        reconstruct(sparse_scan, name, grid=exact.GRID, iterations=QUICK[name]) for name in (method, "fdk")
    )
    exact.assert_shows_phantom(volume.values, volume.grid.affine)
    assert exact.relative_error(volume.values, TRUTH) < exact.relative_error(baseline.values.clip(min=0), TRUTH) / 2


@pytest.mark.costly
@pytest.mark.parametrize("method", METHODS[1:])
def test_stationary_scanner_on_its_own_default_grid(method):
    volume = reconstruct(exact.scan(exact.stationary()), method, size=40, iterations=QUICK[method])
    exact.assert_shows_phantom(volume.values, volume.grid.affine)


@pytest.mark.parametrize("method", ["sart", "tv", "naf", "diff-naf-plus"])
def test_object_longer_than_the_field_of_view(method):
    rod = [(0.02, (1, -2, 0), (20, 17, 400), (0, 0, 0)), exact.ELLIPSOIDS[1]]
    volume = reconstruct(
        exact.scan(exact.full_turn(21, detector_shape=(30, 68)), rod), method, size=40, iterations=QUICK[method]
    )
    exact.assert_shows_phantom(volume.values, volume.grid.affine)
    assert volume.values[..., [0, -1]].max() < 0.035


@pytest.mark.costly(first=2)
@pytest.mark.parametrize("method", METHODS)
def test_units_of_length_and_attenuation_only_scale_the_result(method, sparse_scan):
    def run(length, opacity):
        geometry = Geometry(sparse_scan.geometry.vectors * length, sparse_scan.geometry.detector_shape)
        scan = Scan(geometry, sparse_scan.line_integrals * opacity)
        return reconstruct(scan, method, size=20, iterations=steps(method, 8)).values * length / opacity

    usual = run(1, 1)
    assert exact.relative_error(run(1e-3, 1), usual) < 0.01
    assert exact.relative_error(run(100, 1), usual) < 0.01
    assert exact.relative_error(run(1, 100), usual) < 0.01


@pytest.mark.costly(first=2)
@pytest.mark.parametrize("method", METHODS)
def test_masked_pixels_are_not_read(method, sparse_scan):
    broken = sparse_scan.line_integrals.copy()
    broken[:, 20, 30], broken[3, :, 40] = np.nan, np.inf
    found, expected = (
        reconstruct(scan, method, grid=SMALL_GRID, iterations=steps(method, 20)).values
        for scan in (Scan(sparse_scan.geometry, broken), sparse_scan)
    )
    assert exact.relative_error(found, expected) < 0.03


@pytest.mark.parametrize("method", METHODS)
def test_an_empty_scan_gives_an_empty_volume(method):
    geometry = exact.full_turn(8)
    scan = Scan(geometry, np.zeros(geometry.shape))
    assert not reconstruct(scan, method, size=12, iterations=steps(method, 2)).values.any()


@pytest.mark.parametrize("views", [1, 2, 3])
@pytest.mark.parametrize("method", METHODS[1:])
def test_a_single_slice_from_very_few_views(method, views):
    scan = exact.scan(exact.full_turn(views, detector_shape=(1, 68)))
    volume = reconstruct(scan, method, size=24, iterations=QUICK[method])
    assert volume.values.shape[2] == 1
    assert 0.003 < volume.values.max() < 0.1


@pytest.mark.costly
@pytest.mark.parametrize("photons", [300, 1e6])
def test_tv_chooses_a_weight_near_the_best(photons, sparse_scan, monkeypatch):
    scan = Scan(sparse_scan.geometry, add_noise(sparse_scan.line_integrals, photons, np.random.default_rng(1)))

    def error(**options):
        return exact.relative_error(reconstruct(scan, "tv", grid=exact.GRID, **options).values, TRUTH)

    own, fixed = error(), []
    for weight in np.geomspace(3e-4, 0.3, 7):
        monkeypatch.setattr("diffnaf.inverse.tv_fit.weight_for_noise", lambda *_, weight=weight: weight)
        fixed.append(error(fast=True, iterations=60))
    assert own < sorted(fixed)[2]
    assert own < 1.35 * min(fixed)


def test_the_field_reaches_a_metal_bead():
    parts = [(0.01, (1, -2, 0), (21, 17, 15), (0, 0, 0)), (0.25, exact.BEAD, (2.5, 2.5, 2.5), (0, 0, 0))]
    volume = reconstruct(exact.scan(exact.full_turn(15), parts), "naf", grid=exact.GRID)
    assert volume.values.max() == pytest.approx(0.26, rel=0.15)


def test_the_seed_fixes_the_result_and_global_state_is_left_alone(sparse_scan):
    state = torch.get_rng_state()
    with torch.no_grad():
        first, again, other = (
            reconstruct(sparse_scan, "diff-naf", size=16, iterations=5, seed=seed).values for seed in (1, 1, 2)
        )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_a_hashed_level_interpolates_its_table():
    level = HashLevel((90, 90, 90))
    slot = (7 ^ 80 * 19349663 ^ 33 * 83492791) % 2**19
    assert torch.equal(level((90, 90, 90)).view(2, 90, 90, 90)[:, 7, 80, 33], level.table[:, slot])
    nodes = level((90, 90, 90)).view(1, 2, 90, 90, 90)
    expected = torch.nn.functional.interpolate(nodes, (100, 95, 120), mode="trilinear")
    torch.testing.assert_close(level((100, 95, 120)), expected[0].flatten(1), rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("geometry", "grid", "message"),
    [
        (exact.full_turn(4), Grid(8, 1.0, (0, 0, 500)), "No view sees"),
        (exact.full_turn(4), Grid(8, 1000.0), "A source stands in the middle"),
        (exact.full_turn(4, source_to_detector=80), Grid(8), "detector stands between"),
        (exact.full_turn(4, source_to_detector=80), None, "detector stands between"),
    ],
)
def test_impossible_placements_are_refused(geometry, grid, message):
    with pytest.raises(InputError, match=message):
        reconstruct(Scan(geometry, np.ones(geometry.shape)), "sart", grid=grid)
