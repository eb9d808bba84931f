import hashlib
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from diffnaf import InputError, reconstruct, train
from diffnaf.diffusion.weights import load_weights
from diffnaf.phantoms import solids

SMALL = {"steps": 60, "scans": 3, "size": 16, "iterations": 10, "device": "cpu"}


@pytest.fixture
def volumes(tmp_path):
    (tmp_path / "volumes").mkdir()
    for seed, name in enumerate("abc"):
        np.save(tmp_path / "volumes" / f"{name}.npy", solids(32, seed).values)
    return tmp_path / "volumes"


def test_training_learns_records_and_resumes(volumes, tmp_path, sparse_scan, monkeypatch):
    monkeypatch.setattr("diffnaf.training.run._STEPS_PER_CHECKPOINT", 20)
    assert train(volumes, tmp_path / "whole.safetensors", **SMALL) > 0.1
    whole, record = load_weights(tmp_path / "whole.safetensors")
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
    torch.testing.assert_close(load_weights(path)[0].state_dict(), whole.state_dict())

    seen.clear()
    train(volumes, path, progress=lambda stage, done, _: seen.append((stage, done)), seed=1, **SMALL)
    assert ("Training", 0) in seen  # other settings start afresh

    own, shipped = (reconstruct(sparse_scan, size=16, iterations=5, weights=weights).values for weights in (path, None))
    assert not np.array_equal(own, shipped)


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
    [(None, "not a diffnaf weights file"), ({"format": "diffnaf-weights", "format_version": "2"}, "Upgrade diffnaf")],
)
def test_foreign_and_newer_weights_are_refused(header, message, tmp_path):
    save_file({"a": torch.zeros(1)}, tmp_path / "w.safetensors", header)
    with pytest.raises(InputError, match=message):
        load_weights(tmp_path / "w.safetensors")
