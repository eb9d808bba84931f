import hashlib
import shutil

import exact
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from scipy.spatial.distance import cdist

from diffnaf import Grid, InputError, Projector, reconstruct, save_scan, train
from diffnaf.diffusion.network import DualBranch
from diffnaf.diffusion.volume_network import VolumeArchitecture, VolumeNetwork
from diffnaf.diffusion.weights import load_weights
from diffnaf.methods.plus.refiner import SHIPPED_WEIGHTS
from diffnaf.simulation.layouts import arrays_around
from diffnaf.simulation.phantoms import PHANTOMS, solids
from diffnaf.training.measured import open_dense_scan
from diffnaf.training.optimiser import Muon
from diffnaf.training.view_learner import ViewLearner
from diffnaf.training.volume_learner import VolumeLearner

VOLUME = {"steps": 40, "scans": 3, "size": 32, "iterations": 15, "device": "cpu"}
SMALL = {"refiner": "views", "steps": 60, "scans": 3, "size": 16, "iterations": 10, "device": "cpu"}


@pytest.fixture
def volumes(tmp_path):
    (tmp_path / "volumes").mkdir()
    for seed, name in enumerate("abc"):
        np.save(tmp_path / "volumes" / f"{name}.npy", solids(32, seed).values)
    return tmp_path / "volumes"


@pytest.mark.costly(first=0)
def test_the_view_refiner_learns_records_and_resumes(volumes, tmp_path, sparse_scan, monkeypatch):
    monkeypatch.setattr("diffnaf.training.run._STEPS_PER_CHECKPOINT", 20)
    assert train(volumes, tmp_path / "whole.safetensors", **SMALL) > 0.1
    whole, record = load_weights(tmp_path / "whole.safetensors", DualBranch)
    assert list(record["training_subjects"]) == ["a", "c"]
    assert record["validation_subjects"] == {"b": hashlib.sha256(np.load(volumes / "b.npy").tobytes()).hexdigest()}

    def interrupt(stage, done, total):
        if (stage, done) == ("Training", 45):
            raise KeyboardInterrupt

    path, seen = tmp_path / "resumed.safetensors", []
    with pytest.raises(KeyboardInterrupt):
        train(volumes, path, progress=interrupt, **SMALL)
    assert not path.exists()
    train(volumes, path, progress=lambda stage, done, _: seen.append((stage, done)), **SMALL)
    assert min(done for stage, done in seen if stage == "Training") == 40
    torch.testing.assert_close(load_weights(path, DualBranch)[0].state_dict(), whole.state_dict())

    seen.clear()
    train(volumes, path, progress=lambda stage, done, _: seen.append((stage, done)), seed=1, **SMALL)
    assert ("Training", 0) in seen  # other settings start afresh

    own, shipped = (
        reconstruct(sparse_scan, "diff-naf", size=16, iterations=5, weights=weights).values for weights in (path, None)
    )
    assert not np.array_equal(own, shipped)
    with pytest.raises(InputError, match="holds a 'views' refiner"):
        reconstruct(sparse_scan, size=16, weights=path)


def test_the_volume_refiner_learns_and_resumes(volumes, tmp_path, monkeypatch):
    monkeypatch.setattr("diffnaf.training.run._STEPS_PER_CHECKPOINT", 20)
    monkeypatch.setattr(VolumeLearner, "new_network", lambda: VolumeNetwork(VolumeArchitecture((16, 16))))
    path, seen = tmp_path / "w.safetensors", []

    def interrupt(stage, done, total):
        if done == 22:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(volumes, path, progress=interrupt, **VOLUME)
    gain = train(volumes, path, progress=lambda stage, done, _: seen.append(done), **VOLUME)
    assert min(seen) == 20
    monkeypatch.setattr(VolumeLearner, "rates", (0, 0))
    assert gain > train(volumes, tmp_path / "untaught.safetensors", **VOLUME | {"steps": 1}) + 0.1


@pytest.mark.costly(first=0)
def test_fine_tuning_starts_from_the_weights_and_names_them(volumes, tmp_path, sparse_scan):
    path = tmp_path / "w.safetensors"
    assert train(volumes, path, start="shipped", **VOLUME | {"steps": 2, "scans": 1}) > 0.3
    origin = load_weights(path, VolumeNetwork)[1]["fine_tuned_from"]
    assert origin["sha256"] == hashlib.sha256(SHIPPED_WEIGHTS.read_bytes()).hexdigest()
    assert len(origin["training_subjects"]) == 16
    own, shipped = (reconstruct(sparse_scan, size=24, weights=weights).values for weights in (path, None))
    assert 0 < exact.relative_error(own, shipped) < 0.02


@pytest.mark.parametrize("shape", [(6, 40), (16, 16), (8, 432)])
def test_muon_brings_singular_values_near_one(shape):
    weight = torch.nn.Parameter(torch.zeros(shape))
    weight.grad = torch.randn(shape, generator=torch.Generator().manual_seed(0)) + 3 * torch.eye(*shape)
    optimiser = Muon([weight], 0.0)
    optimiser.param_groups[0]["lr"] = 1.0
    optimiser.step()
    left, _, right = torch.linalg.svd(weight.grad, full_matrices=False)
    along = -left.T @ weight.detach() @ right.T
    torch.testing.assert_close(along, torch.eye(len(along)), rtol=0, atol=0.35)


@pytest.mark.parametrize("name", PHANTOMS)
def test_phantoms_are_seeded_and_fill_part_of_their_box(name):
    first, again, other = (PHANTOMS[name](48, seed).values for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert np.array_equal(first, other) == (name == "head")
    assert first.min() >= 0
    assert 0.005 < first.max() < 0.1
    assert 0.005 < (first > 0).mean() < 0.7
    assert PHANTOMS[name](48, 1, 6).values.shape == (48, 48, 6)


@given(st.integers(3, 40), st.integers(2, 7), st.floats(0, 360))
def test_arrays_of_sources_see_all_of_the_grid(views, panels, start):
    geometry = arrays_around(exact.GRID, views, panels, start=start)
    corners = exact.GRID.corner + exact.GRID.extent * np.indices((2, 2, 2)).reshape(3, -1).T
    rows, columns, _ = geometry.locate(corners)
    assert min(rows.min(), columns.min()) > 0
    assert np.less((rows.max(), columns.max()), np.subtract(geometry.detector_shape, 1)).all()
    assert len(np.unique(geometry.column_step.round(6), axis=0)) == min(views, panels)


def test_weights_kept_among_the_volumes_still_resume(volumes):
    first, again = (train(volumes, volumes / "w.safetensors", **SMALL | {"steps": 2, "scans": 1}) for _ in range(2))
    assert first == again


def test_a_subject_cannot_be_on_both_sides(volumes, tmp_path):
    shutil.copy(volumes / "b.npy", volumes / "renamed.npy")
    with pytest.raises(InputError, match="hold the same volume"):
        train(volumes, tmp_path / "w.safetensors", **SMALL)


def test_an_unknown_validation_subject_is_refused(volumes, tmp_path):
    with pytest.raises(InputError, match="Cannot set aside d"):
        train(volumes, tmp_path / "w.safetensors", validate=["d"], **SMALL)


@pytest.mark.parametrize(
    ("header", "message"),
    [(None, "not a diffnaf weights file"), ({"format": "diffnaf-weights", "format_version": "3"}, "Upgrade diffnaf")],
)
def test_foreign_and_newer_weights_are_refused(header, message, tmp_path):
    save_file({"a": torch.zeros(1)}, tmp_path / "w.safetensors", header)
    with pytest.raises(InputError, match=message):
        load_weights(tmp_path / "w.safetensors", DualBranch)


@pytest.fixture
def dense_scans(tmp_path):
    for number, turn in enumerate([(0, 0, 0), (90, 0, 0)]):
        geometry = exact.turned(exact.turntable(np.arange(96) * 3.75, (36, 36)), turn)
        save_scan(exact.scan(geometry), tmp_path / "dense" / f"specimen{number}")
    return tmp_path / "dense"


@pytest.mark.parametrize("name", ["specimen0", "specimen1"])
def test_a_dense_scans_sparse_views_agree_with_its_truth(name, dense_scans):
    dense = open_dense_scan(dense_scans / name, 32, torch.device("cpu"))
    sparse, rest, truth = dense.sparse_slab(12, np.random.default_rng(0))
    assert truth.shape[2] == 12
    assert cdist(sparse.geometry.source, rest.geometry.source).min() > 1
    predicted = Projector(sparse.geometry, Grid(truth.shape))(truth).numpy()
    assert exact.relative_error(predicted * sparse.weights, sparse.line_integrals) < 0.08


@pytest.mark.costly(first=0)
@pytest.mark.parametrize("refiner", ["volume", "views"])
def test_training_on_dense_scans_beats_an_untaught_network(refiner, dense_scans, tmp_path, sparse_scan, monkeypatch):
    monkeypatch.setattr(VolumeLearner, "new_network", lambda: VolumeNetwork(VolumeArchitecture((16, 16))))
    weights, options = tmp_path / "mine.safetensors", {"refiner": refiner, "scans": 2, "size": 32, "iterations": 30}
    gain = train(dense_scans, weights, steps=60, work=tmp_path / "work", **options)
    for learner in VolumeLearner, ViewLearner:
        monkeypatch.setattr(learner, "rates", (0, 0))
    assert (
        gain > train(dense_scans, tmp_path / "untaught.safetensors", steps=1, work=tmp_path / "work", **options) + 0.1
    )
    method = "diff-naf-plus" if refiner == "volume" else "diff-naf"
    volume = reconstruct(sparse_scan, method, size=24, iterations=30, rounds=1, weights=weights)
    exact.assert_right(volume)
    assert volume.record["weights"]["name"] == "mine.safetensors"
