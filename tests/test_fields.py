import exact
import numpy as np
import pytest
import torch

from diffnaf import Grid, InputError, Observer, Variant, add_field, reconstruct
from diffnaf.methods.catalogue import METHODS
from diffnaf.methods.diff_naf.apgps import ViewPlanner
from diffnaf.methods.fields.hashing import HashLevel
from diffnaf.methods.fields.neat import Neat
from diffnaf.methods.fields.rays import rays_through, render
from diffnaf.methods.fields.sax_nerf import SaxNerf, _SegmentTransformer

GRID = exact.GRID.with_size(20)
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("even", [True, False])
def test_the_renderer_gives_exact_line_integrals(even):
    grid, view = Grid((10, 10, 10), (5, 4.5, 4), (1, 0, -1)), exact.turned(exact.circle([30]), (20, 0, 0))
    rays = rays_through(view, np.arange(52 * 68), grid)

    def ball(points):
        return 0.02 * ((points * torch.tensor(grid.extent / 2) + torch.tensor(grid.centre) - 3).norm(dim=2) < 14)

    depths = rays.stratified(300, RANDOM) ** (1 if even else 1.5)
    found = render(ball, rays, depths, even)[0].view(1, 52, 68) * grid.extent.max()
    assert exact.relative_error(found, exact.line_integrals(view, [(0.02, (3, 3, 3), (14,) * 3, (0, 0, 0))], 1)) < 0.01


@pytest.mark.costly
@pytest.mark.parametrize(("method", "steps"), [("intomo", 500), ("nerf", 300), ("neat", 300), ("sax-nerf", 300)])
def test_ray_sampled_fields_beat_fdk(method, steps):
    scan, truth = exact.scan(exact.full_turn(8)), exact.values(GRID)
    found = reconstruct(scan, method, grid=GRID, iterations=steps).values
    baseline = reconstruct(scan, "fdk", grid=GRID).values
    assert exact.relative_error(found, truth) < 0.89 * exact.relative_error(baseline.clip(min=0), truth)  # 1 dB


@pytest.mark.costly
@pytest.mark.parametrize("method", ["intomo", "diff-nerf", "neat", "sax-nerf"])
def test_published_budgets_run_and_repeat(method, sparse_scan, monkeypatch):
    monkeypatch.setattr("diffnaf.methods.fields.ray_fit._PUBLISHED_ROUND", 1)
    monkeypatch.setattr("diffnaf.methods.fields.field._PUBLISHED_RAYS", 8)
    options = {"size": 7, "iterations": 3, "rounds": 1 if "diff" in method else None, "published": True}
    first, again = (reconstruct(sparse_scan, method, **options) for _ in range(2))
    assert first.values.std() > 0
    np.testing.assert_allclose(first.values, again.values, rtol=1e-4)


@pytest.mark.parametrize("lattice", [(5, 6, 7), (90, 90, 90)], ids=["dense", "hashed"])
def test_a_level_is_the_same_at_points_as_on_a_grid(lattice):
    level, shape = HashLevel(lattice), (4, 9, 11)
    points = torch.cartesian_prod(*((torch.arange(n) + 0.5) * 2 / n - 1 for n in shape))
    torch.testing.assert_close(level.at(points), level(shape), rtol=0, atol=1e-8)


def test_segment_attention_is_softmax_attention():
    block, features = _SegmentTransformer(32), torch.randn(5, 2, 32)
    torch.nn.init.normal_(block.position)
    heads = (part.view(5, 2, 8, 4).transpose(1, 2) for part in block.project(block.norm(features)).chunk(3, -1))
    attended = torch.nn.functional.scaled_dot_product_attention(*heads, block.position.permute(2, 0, 1))
    expected = features + block.merge(attended.transpose(1, 2).flatten(2))
    torch.testing.assert_close(block(features), expected + block.feed(expected), atol=1e-5, rtol=0)


def test_local_and_global_pixels_keep_to_the_mask_and_apart():
    usable = np.hypot(*np.indices((40, 40)) - 20) < 15
    pixels = SaxNerf(8).choose_pixels(usable, RANDOM)
    rows, columns = np.divmod(pixels[:64].reshape(4, 16), 40)
    assert usable.ravel()[pixels].all()
    assert (np.ptp(rows, axis=1) == 3).all() & (np.ptp(columns, axis=1) == 3).all()
    assert not np.isin(pixels[64:], pixels[:64]).any()


def test_the_octree_culls_air_and_splits_the_rest_without_changing_it():
    field, points = Neat(16), torch.rand(50, 20, 3) * 2 - 1
    field.decoder = torch.nn.Linear(4, 1)
    with torch.no_grad():
        field.decoder.weight.fill_(1)
        field.features.uniform_(1, 2)
        field.features[:, :32] = -9  # the half with x below 0
    field.blame += 1
    before = field(points)
    assert field.adapt(0.2)
    assert not field.adapt(0.21)
    assert (field.sides == 1).sum() == 256 == (field.sides > 0).sum()
    torch.testing.assert_close(field(points), before * (points[..., 0] > 0), rtol=1e-3, atol=1e-6)


def test_a_budget_of_seconds_replaces_the_steps(sparse_scan, monkeypatch):
    ticks, seen = iter(np.arange(1e6)), []
    monkeypatch.setattr("diffnaf.runtime.progress.time.perf_counter", lambda: next(ticks) / 100)

    class Watcher(Observer):
        def on_volume(self, seconds, stage, finished, values):
            seen.append((seconds, values().shape))

    reconstruct(sparse_scan, "diff-intomo", grid=GRID, seconds=2, rounds=1, iterations=10**9, observer=Watcher())
    assert len(seen) > 8
    assert seen[-1] == (pytest.approx(2, abs=0.15), GRID.shape)


def test_each_ablation_changes_the_result(sparse_scan):
    changes = [
        {},
        {"labels": "none"},
        {"labels": "unrefined"},
        {"new_views": "random"},
        {"pseudo_weight": 3},
        {"smoothing": 0},
    ]
    options = {"size": 16, "iterations": 5, "rounds": 1, "fast": True}
    volumes = [reconstruct(sparse_scan, "diff-naf", variant=Variant(**change), **options) for change in changes]
    assert len({volume.values.tobytes() for volume in volumes}) == len(changes)
    with pytest.raises(InputError, match="refined or unrefined or none"):
        Variant(labels="some")


def test_midpoints():
    chosen = ViewPlanner(exact.circle([0, 80]), Grid(20, 2.0), "midpoints").choose(torch.zeros(20, 20, 20))
    np.testing.assert_allclose(chosen.source, exact.circle([40]).source, atol=1e-9)


def test_a_name_is_not_taken_twice():
    with pytest.raises(InputError, match="already a method 'NeRF'"):
        add_field("NeRF", Neat)
    assert "diff-neat" in METHODS
