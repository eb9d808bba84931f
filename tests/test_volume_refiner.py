import exact
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import conv3d

from diffnaf import Geometry, Grid, InputError, Projector, Scan, evaluate, phantom, reconstruct, simulate
from diffnaf.core.arrays import volume_means
from diffnaf.core.field_of_view import worst_tilt
from diffnaf.diffusion import winograd
from diffnaf.diffusion.volume_network import VolumeArchitecture, VolumeNetwork
from diffnaf.diffusion.weights import load_weights, save_weights
from diffnaf.inverse.data_term import DataTerm
from diffnaf.inverse.level import Level
from diffnaf.inverse.noise import pixel_noise
from diffnaf.methods.plus import prediction
from diffnaf.methods.plus.channels import InputChannels
from diffnaf.methods.plus.confirmation import best_multiple
from diffnaf.methods.plus.refiner import SHIPPED_WEIGHTS, correction
from diffnaf.methods.plus.visibility import unseen_edges
from diffnaf.runtime.settings import CPU
from diffnaf.simulation.scanning import add_noise

TRUTH = exact.values(exact.GRID)
METAL = [*exact.ELLIPSOIDS, (0.4, (-5, 6, 2), (2, 2, 5), (0.3, 0, 0))]


def term(scan, grid):
    return DataTerm(Projector(scan.geometry, grid), scan, CPU)


def decibels_over_tv(scan, truth, **options):
    plain, refined = (
        reconstruct(scan, "tv", grid=exact.GRID).values,
        reconstruct(scan, grid=exact.GRID, **options).values,
    )
    return 20 * np.log10(exact.relative_error(plain, truth) / exact.relative_error(refined, truth))


@given(st.tuples(st.integers(3, 4), st.sampled_from([8, 24]), *[st.integers(5, 15)] * 3), st.sampled_from([1, 2**21]))
def test_winograd_equals_the_direct_sum_and_its_gradients(shape, floats_per_batch):
    torch.manual_seed(0)
    layer, features = winograd.Convolution(shape[1], shape[1], 3, padding=1), torch.randn(shape, requires_grad=True)
    leaves, push = [features, layer.weight, layer.bias], torch.randn(shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "_FLOATS_PER_BATCH", floats_per_batch)
        found, expected = (
            [output.detach(), *torch.autograd.grad(output, leaves, push)]
            for output in (layer(features), conv3d(*leaves, padding=1))
        )
    for one, other in zip(found, expected, strict=True):
        assert exact.relative_error(one, other) < 1e-4


@pytest.mark.parametrize("shape", [(7, 10, 1), (16, 9, 13)])
def test_each_gate_acts_on_its_own_voxel(shape):
    network, channels = VolumeNetwork(VolumeArchitecture((8, 8))), torch.randn(2, 7, *shape)
    with torch.no_grad():
        assert not network(channels, torch.zeros(2, 5))[0].any()
        network.last.bias[24:32] = 100  # the second gate, for all eight voxels of a patch
        torch.testing.assert_close(network(channels, torch.zeros(2, 5))[0], channels[:, 1])


@pytest.mark.parametrize("shape", [(301, 5, 6), (7, 6, 292), (150, 163, 3)])
def test_tiles_leave_no_seams(shape, monkeypatch):
    torch.manual_seed(0)
    network = VolumeNetwork(VolumeArchitecture((4, 4, 4))).double()
    for parameter in network.parameters():  # large enough for the furthest voxel in reach to count
        torch.nn.init.normal_(parameter, std=1.5 * parameter[0].numel() ** -0.5)
    inputs = InputChannels(*torch.rand(5, *shape).double() + 0.1, torch.rand([-(-side // 2) for side in shape]), 1.0)
    whole, passes = prediction.predict(network, inputs, torch.zeros(5).double(), -2, 5), []
    network.register_forward_hook(lambda *_: passes.append(1))
    monkeypatch.setattr(prediction, "LARGEST_TILE", 0.8 * np.prod(shape))
    tiled = prediction.predict(network, inputs, torch.zeros(5).double(), -2, 5)
    assert len(passes) > 1
    assert (tiled - whole).abs().max() < 1e-10 * whole.std()


def test_a_flat_top_is_unseen_by_as_much_as_the_rays_slant():
    grid, geometry = Grid(32, 1.0), exact.full_turn(12)
    distance, height = np.linalg.norm(geometry.source[0]), torch.tensor(grid.axes()[2]).float()
    unseen = unseen_edges(height.expand(grid.shape), geometry, grid)  # rises by 2 in a block
    expected = 2 * height.view(-1, 2).mean(1).abs() / distance
    torch.testing.assert_close(unseen[5, 9, 2:-2], expected[2:-2], rtol=0.02, atol=0)
    upright = unseen_edges(height[:, None, None].expand(grid.shape), geometry, grid)
    assert upright[8].max() < 0.4 * unseen.max()


@pytest.mark.parametrize("arc", [30, 90, 150])
def test_the_worst_tilt_is_half_of_what_an_arc_leaves_out(arc):
    assert worst_tilt(exact.circle(np.linspace(0, arc, 40)), Grid(8)) == pytest.approx((180 - arc) / 2, abs=1.5)


def test_exact_views_of_sharp_edges_are_no_worse_than_tv(sparse_scan):
    assert decibels_over_tv(sparse_scan, TRUTH) > 0


def test_a_refiner_of_other_input_channels_is_refused(sparse_scan, tmp_path):
    save_weights(VolumeNetwork(VolumeArchitecture((8, 8), channels=6)), {}, tmp_path / "six.safetensors")
    with pytest.raises(InputError, match="7 input channels"):
        reconstruct(sparse_scan, size=8, weights=tmp_path / "six.safetensors")


def test_consistency_solves_its_normal_equations():
    grid = Grid((4, 3, 2), 10.0)
    data, random = term(exact.scan(exact.full_turn(3)), grid), torch.Generator().manual_seed(0)
    variance, estimate = torch.rand(2, *grid.shape, generator=random) + 0.1
    change = correction(data, data.gradient(estimate), variance, 0.05, 40)
    assert exact.relative_error(data.gradient(estimate + change), -0.05 * change / variance) < 1e-3


@pytest.mark.parametrize("deviation", [0.01, 0.1])
def test_noise_is_told_from_the_images(deviation, sparse_scan):
    noisy = sparse_scan.line_integrals + np.random.default_rng(0).normal(0, deviation, sparse_scan.geometry.shape)
    noisy[:, ::7, 5::9] = np.nan
    assert pixel_noise(Scan(sparse_scan.geometry, noisy)) == pytest.approx(deviation, rel=0.2)


def test_a_single_rows_noise_is_told_too():
    scan = exact.scan(exact.full_turn(15, detector_shape=(1, 68)))
    noisy = scan.line_integrals + np.random.default_rng(0).normal(0, 0.03, scan.geometry.shape)
    assert pixel_noise(Scan(scan.geometry, noisy)) == pytest.approx(0.03, rel=0.2)


@pytest.mark.parametrize(("overshoot", "multiple"), [(1, 1), (4, 0.25), (-1, -1), (0, 0)])
def test_withheld_views_confirm_only_what_is_true(overshoot, multiple, sparse_scan):
    level, truth = Level(sparse_scan, exact.GRID, CPU), torch.from_numpy(TRUTH)
    judge, truth = level.data[level.withheld], truth / level.unit
    assert best_multiple(judge, truth / 2, overshoot * truth / 2) == pytest.approx(multiple, abs=0.03)


def test_the_default_is_ahead_of_tv(sparse_scan):
    noisy = add_noise(sparse_scan.line_integrals, 1e5, np.random.default_rng(0))
    assert decibels_over_tv(Scan(sparse_scan.geometry, noisy), TRUTH) > 0.8


@pytest.mark.costly
@pytest.mark.parametrize(
    ("geometry", "photons", "parts"),
    [
        (exact.full_turn(70, pixel=2.2, detector_shape=(36, 46)), 1e6, exact.ELLIPSOIDS),
        (exact.full_turn(15), 50, exact.ELLIPSOIDS),
        (exact.full_turn(15), 1e5, METAL),
        (exact.circle(np.arange(15) * 4), 1e5, exact.ELLIPSOIDS),
    ],
    ids=["dense", "heavy noise", "metal", "60 degrees"],
)
def test_the_default_is_no_worse_than_tv_on_unusual_scans(geometry, photons, parts):
    noisy = add_noise(exact.line_integrals(geometry, parts), photons, np.random.default_rng(0))
    assert decibels_over_tv(Scan(geometry, noisy), exact.values(exact.GRID, parts)) > -0.2


def test_on_60_degrees_the_default_still_beats_least_squares():
    geometry = exact.circle(np.arange(15) * 4)
    scan = Scan(geometry, add_noise(exact.line_integrals(geometry), 1e5, np.random.default_rng(0)))
    default, sart = (reconstruct(scan, name, grid=exact.GRID) for name in (None, "sart"))
    assert exact.relative_error(default.values, TRUTH) < 0.89 * exact.relative_error(sart.values, TRUTH)  # 1 dB


def test_rings_that_all_views_share_do_not_mislead_the_check(sparse_scan):
    random = np.random.default_rng(0)
    noisy = add_noise(sparse_scan.line_integrals, 1e4, random) + random.normal(0, 0.02, sparse_scan.geometry.shape[2])
    assert decibels_over_tv(Scan(sparse_scan.geometry, noisy), TRUTH) > -0.2


def test_on_a_limited_arc_the_refiner_runs_and_does_no_harm():
    geometry = exact.circle(np.arange(15) * 7)
    scan = Scan(geometry, add_noise(exact.line_integrals(geometry), 1e5, np.random.default_rng(0)))
    plain, refined = (reconstruct(scan, name, grid=exact.GRID) for name in ("tv", None))
    assert refined.record["kept_share"] > 0.1
    assert exact.relative_error(refined.values, TRUTH) < exact.relative_error(plain.values, TRUTH)


def test_the_scanners_axis_may_be_any_of_the_grids(sparse_scan):
    rolled = Scan(Geometry(np.roll(sparse_scan.geometry.vectors, 1, 2), (52, 68)), sparse_scan.line_integrals)
    upright, lying = (reconstruct(scan, grid=Grid(24, 2.0), rounds=3).values for scan in (sparse_scan, rolled))
    assert exact.relative_error(lying.transpose(1, 2, 0), upright) < 0.001


def test_nothing_is_made_of_noise_alone():
    geometry = exact.full_turn(15)
    scan = Scan(geometry, add_noise(np.zeros(geometry.shape, np.float32), 1e4, np.random.default_rng(0)))
    plain, refined = (np.linalg.norm(reconstruct(scan, name, grid=exact.GRID).values) for name in ("tv", None))
    assert refined < 1.02 * plain


@pytest.mark.costly
@pytest.mark.parametrize("spoil", [lambda bias: bias.add_(3), lambda bias: bias.fill_(np.nan)], ids=["biased", "NaN"])
@pytest.mark.parametrize("fast", [False, True], ids=["default", "fast"])
def test_a_bad_refiner_is_overruled(spoil, fast, sparse_scan, tmp_path):
    network = load_weights(SHIPPED_WEIGHTS, VolumeNetwork)[0]
    spoil(network.last.bias.detach())
    save_weights(network, {}, tmp_path / "bad.safetensors")
    assert decibels_over_tv(sparse_scan, TRUTH, weights=tmp_path / "bad.safetensors", fast=fast) > -0.2


@pytest.mark.costly
@pytest.mark.parametrize("seed", [0, 1])
def test_fast_is_no_worse_than_tv_on_a_lattice(seed):
    fine = phantom("lattice", 128, seed)
    scan, grid, truth = simulate(fine), fine.grid.with_size(64), volume_means(fine.values, (2, 2, 2))
    plain, fast = reconstruct(scan, "tv", grid=grid), reconstruct(scan, grid=grid, fast=True)
    assert evaluate(fast, truth).psnr > evaluate(plain, truth).psnr - 0.2


def test_no_rounds_give_the_tv_result(sparse_scan):
    assert np.array_equal(
        reconstruct(sparse_scan, size=16, rounds=0).values, reconstruct(sparse_scan, "tv", size=16).values
    )
