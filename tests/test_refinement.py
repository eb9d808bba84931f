import exact
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from diffnaf import Grid, Projector, reconstruct
from diffnaf.diffusion.network import Architecture, DualBranch
from diffnaf.diffusion.process import Process
from diffnaf.diffusion.volume_network import VolumeNetwork
from diffnaf.diffusion.weights import load_weights
from diffnaf.methods.diff_naf.apgps import ViewPlanner
from diffnaf.methods.diff_naf.drpr import SHIPPED_WEIGHTS, Drat, refine_views
from diffnaf.methods.plus import refiner as volume_refiner

TRUTH = torch.from_numpy(exact.values(exact.GRID))
CENTRED = Grid(exact.GRID.shape, exact.GRID.voxel)


def oracle(process, clean):
    def model(state, degraded, t):
        a, b = process.schedule(t)
        return degraded - clean, (state - clean - a * (degraded - clean)) / b

    return model


@given(st.integers(1, 10), st.floats(1e-4, 1), st.sampled_from([(2, 1, 5, 7), (1, 1, 3, 4, 5)]))
def test_sampler_returns_the_clean_image_given_an_oracle(steps, variance, shape):
    generator, process = torch.Generator().manual_seed(steps), Process(variance)
    clean, degraded = torch.randn(2, *shape, dtype=torch.float64, generator=generator)
    torch.testing.assert_close(process.sample(oracle(process, clean), degraded, steps, generator), clean)
    assert process.loss(oracle(process, clean), degraded, clean, generator).max() < 1e-9


def test_schedules_are_sums_of_falling_and_rising_increments():
    t = torch.arange(1, 1001, dtype=torch.float64)
    a, b = Process(0.01).schedule(t)
    torch.testing.assert_close(a, t.flip(0).cumsum(0) / t.sum())
    torch.testing.assert_close(b**2, 0.01 * t.cumsum(0) / t.sum())


@pytest.mark.parametrize("shape", [(2, 1, 13, 1), (1, 1, 5, 9, 6)])
def test_an_untrained_network_changes_nothing(shape):
    network, images = DualBranch(Architecture(len(shape) - 2, (4, 8, 8))), torch.rand(shape)
    torch.testing.assert_close(network.process.sample(network, images, 3, torch.Generator()), images)


@given(st.floats(1e-4, 1e4))
def test_drat_inverts_and_ignores_the_unit(unit):
    views = torch.rand(3, 6, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    views[1], views[2] = 0.7, 0
    drat = Drat(views * unit)
    mapped = drat.apply(views * unit)
    assert 0.99 < mapped[0].max() <= 1
    torch.testing.assert_close(mapped, Drat(views).apply(views))
    torch.testing.assert_close(drat.invert(mapped), views * unit)


def degrees_of(geometry):
    return np.sort(np.degrees(np.arctan2(geometry.source[:, 1], geometry.source[:, 0])) % 360)


@pytest.mark.parametrize(("arc", "gaps"), [(360, 8), (180, 7), (240, 7)])
def test_new_views_lie_in_the_middle_half_of_each_scanned_gap(arc, gaps):
    step = arc / 8
    planner = ViewPlanner(exact.circle(np.random.default_rng(0).permutation(8) * step), CENTRED)
    chosen = planner.choose(TRUTH)
    assert np.abs(degrees_of(chosen) / step - np.arange(gaps) - 0.5).max() <= 0.25 + 1e-9
    on_circle = exact.circle(np.degrees(np.arctan2(*chosen.source.T[1::-1]))).resampled(chosen.detector_shape)
    np.testing.assert_allclose(chosen.vectors, on_circle.vectors, atol=1e-9)
    assert len(planner.choose(TRUTH)) == 2 * gaps


def test_the_view_least_like_its_neighbours_wins():
    # A thin plate looks much the same from all sides, except edge on.
    plate = exact.values(CENTRED, [(0.05, (0, 0, 0), (22, 1, 15), (0, 0, np.radians(30)))])
    chosen = ViewPlanner(exact.circle([0, 80]), CENTRED).choose(torch.from_numpy(plate))
    assert degrees_of(chosen) == pytest.approx([30])


def test_dense_scans_get_no_new_views_and_stationary_ones_do():
    assert ViewPlanner(exact.full_turn(120), CENTRED).choose(TRUTH) is None
    known = exact.stationary()
    chosen = ViewPlanner(known, CENTRED).choose(TRUTH)
    distances = np.linalg.norm(chosen.source[:, None] - known.source, axis=2).min(1)
    assert len(chosen) >= len(known) - 1
    assert 2 < distances.min() < distances.max() < 25


def test_shipped_refiner_brings_rendered_views_closer_to_the_truth():
    scan = exact.scan(exact.full_turn(9))
    fitted = torch.from_numpy(reconstruct(scan, "naf", grid=exact.GRID, iterations=60).values)
    projector = Projector(ViewPlanner(scan.geometry, exact.GRID).choose(fitted), exact.GRID)
    rendered, true = projector(fitted), projector(TRUTH)
    refined = refine_views(load_weights(SHIPPED_WEIGHTS, DualBranch)[0], rendered, torch.Generator().manual_seed(0))
    assert exact.relative_error(refined, true) < 0.95 * exact.relative_error(rendered, true)


@pytest.mark.parametrize(
    ("path", "kind"), [(SHIPPED_WEIGHTS, DualBranch), (volume_refiner.SHIPPED_WEIGHTS, VolumeNetwork)]
)
def test_shipped_weights_record_their_subjects_and_credit(path, kind):
    record = load_weights(path, kind)[1]
    assert path.stat().st_size < 20e6
    training, validation = record["training_subjects"], record["validation_subjects"]
    assert len(set(training.values()) | set(validation.values())) == len(training) + len(validation) == 20
    assert not {"abdomen", "chest", "engine", "foot", "head"} & (training.keys() | validation.keys())
    assert "Cancer Imaging Archive" in record["credit"]
