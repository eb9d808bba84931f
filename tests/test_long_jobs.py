"""Resuming, batches, and work shared among processes."""

import logging
import subprocess
import sys
from dataclasses import replace

import exact
import numpy as np
import pytest
import torch

from diffnaf import Scan, load_scan, reconstruct
from diffnaf.diffusion.network import DualBranch
from diffnaf.diffusion.weights import load_weights
from diffnaf.simulation.phantoms import solids

QUICK = ["--method", "sart", "--size", 16, "--iterations", 1, "--corrections", "none"]


@pytest.fixture
def save_at_once(monkeypatch):
    monkeypatch.setattr("diffnaf.pipeline.checkpoints._SECONDS_BEFORE_SAVING", 0)


def killed_in(fatal_stage, fatal_step=1):
    def progress(stage, done, total):
        if (stage, done) == (fatal_stage, fatal_step):
            raise KeyboardInterrupt

    return progress


def torchrun(*words):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    return subprocess.run([*launch, "--nproc-per-node", "2", *map(str, words)], capture_output=True, text=True)


@pytest.mark.usefixtures("save_at_once")
@pytest.mark.parametrize(
    ("method", "fatal", "finished"),
    [
        ("diff-naf-plus", ("Refining", 1), "TV"),
        ("diff-naf", ("Round 2 of 2: fitting", 1), "Round 1 of 2: fitting"),
        ("tv", ("TV", 1), "Trying TV weight 1"),
        ("sart", ("SART, sweep 3 of 6", 1), "SART, sweep 2 of 6"),
    ],
)
def test_a_killed_run_resumes_to_the_same_volume(method, fatal, finished, sparse_scan, tmp_path):
    options, stages = {"size": 16, "iterations": 6, "rounds": 2 if "diff" in method else None}, set()
    whole = reconstruct(sparse_scan, method, progress=lambda stage, *_: stages.add(stage), **options)
    assert finished in stages
    with pytest.raises(KeyboardInterrupt):
        reconstruct(sparse_scan, method, checkpoints=tmp_path, progress=killed_in(*fatal), **options)
    resumed = reconstruct(sparse_scan, method, checkpoints=tmp_path, progress=killed_in(finished), **options)
    assert np.array_equal(resumed.values, whole.values)


@pytest.mark.usefixtures("save_at_once")
def test_checkpoints_of_other_jobs_and_damaged_ones_are_not_used(sparse_scan, tmp_path, caplog):
    def resumes(scan=sparse_scan, **options):
        caplog.clear()
        with caplog.at_level(logging.INFO, "diffnaf"):
            reconstruct(scan, "sart", **{"size": 8, "iterations": 1, "checkpoints": tmp_path} | options)
        return "Resumed" in caplog.text

    assert [resumes(), resumes()] == [False, True]
    assert not any(resumes(**other) for other in ({"size": 9}, {"seed": 1}, {"iterations": 2}))
    assert not resumes(Scan(sparse_scan.geometry, 1.001 * sparse_scan.line_integrals))
    assert not resumes(replace(sparse_scan, weights=0.5))
    assert not resumes(replace(sparse_scan, geometry=exact.turned(sparse_scan.geometry, (0, 0, 1))))
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert not resumes()


@pytest.mark.usefixtures("save_at_once")
def test_the_command_clears_away_its_checkpoints_alone(run, write_folder, tmp_path):
    folder = write_folder()
    (tmp_path / "b.npy.work").mkdir()
    (tmp_path / "b.npy.work" / "mine.txt").touch()
    for name in "a.npy", "b.npy":
        assert run("reconstruct", folder, "-o", tmp_path / name, *QUICK)[0] == 0
    assert [path.name for path in tmp_path.glob("*.work/*")] == ["mine.txt"]
    assert not (tmp_path / "a.npy.work").exists()


def test_a_batch_goes_past_a_bad_scan_and_skips_only_what_is_finished(run, write_folder, tmp_path):
    scans, out = [write_folder(name=name) for name in ("a", "bad", "c.1")], tmp_path / "out"

    def batch(*options):
        status, printed = run("reconstruct", *scans, "-o", out / "{name}.npy", *QUICK, *options)
        return status, printed.count("Wrote"), printed.count("Skipped")

    (scans[1] / "view14.tif").rename(tmp_path / "aside")
    status, *counts = batch()
    assert f"1 of 3 scans failed: {scans[1]}" in status
    assert counts == [2, 0]
    assert np.array_equal(
        np.load(out / "c.1.npy"), reconstruct(load_scan(scans[2]), "sart", size=16, iterations=1, corrections=()).values
    )

    (tmp_path / "aside").rename(scans[1] / "view14.tif")
    assert batch() == (0, 1, 2)
    (out / "a.npy").write_text("cut short")
    (scans[2] / "view0.tif").write_bytes((scans[2] / "view1.tif").read_bytes())
    assert batch() == (0, 2, 1)
    assert batch("--seed", 1) == (0, 3, 0)


@pytest.mark.parametrize(("output", "message"), [("v.npy", "Put {name} in"), ("{name}.npy", "would have one output")])
def test_scans_cannot_overwrite_one_another(output, message, run, write_folder, tmp_path):
    status, _ = run("reconstruct", write_folder(name="a/scan"), write_folder(name="b/Scan"), "-o", tmp_path / output)
    assert message in status


def test_two_processes_share_out_a_batch(write_folder, tmp_path):
    scans = [tmp_path / "absent", *(write_folder(name=name) for name in "abc")]
    done = torchrun("--tee", 1, "-m", "diffnaf", "reconstruct", *scans, "-o", tmp_path / "{name}.npy", *QUICK)
    writers = {line[-5]: line.split("]")[0][-1] for line in done.stdout.splitlines() if "Wrote" in line}
    assert writers == {"a": "1", "b": "0", "c": "1"}
    assert "1 of 4 scans failed" in done.stderr
    assert np.array_equal(np.load(tmp_path / "a.npy"), np.load(tmp_path / "b.npy"))


@pytest.mark.costly(first=0)
def test_two_processes_train_one_network_on_scans_of_their_own(tmp_path):
    (tmp_path / "volumes").mkdir()
    for seed, name in enumerate("ab"):
        np.save(tmp_path / "volumes" / f"{name}.npy", solids(32, seed).values)
    (tmp_path / "spy.py").write_text(
        "import os, torch\n"
        "from diffnaf.cli import commands as cli\n"
        "from diffnaf.training import run\n"
        "learn = run._learn\n"
        "def spy(learner, *rest):\n"
        "    learn(learner, *rest)\n"
        "    torch.save([list(learner.samples.numbers), learner.network.state_dict()], __file__ + os.environ['RANK'])\n"
        "run._learn = spy\n"
        "cli.main()\n"
    )
    options = ["--refiner", "views", "--steps", 4, "--scans", 2, "--size", 16, "--iterations", 3]
    done = torchrun(tmp_path / "spy.py", "train", tmp_path / "volumes", "-o", tmp_path / "w.safetensors", *options)
    assert done.returncode == 0, done.stderr
    network, record = load_weights(tmp_path / "w.safetensors", DualBranch)
    assert record["settings"]["processes"] == 2
    for rank in 0, 1:
        numbers, state = torch.load(tmp_path / f"spy.py{rank}")
        assert numbers == [rank]
        torch.testing.assert_close(state, network.state_dict(), rtol=0, atol=0)
