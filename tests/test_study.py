import csv
import json
from pathlib import Path

import exact
import imageio.v3 as imageio
import numpy as np
import pytest
from scipy import ndimage, stats

from diffnaf import Grid, InputError, Volume, evaluate, run_study, save_scan, save_volume, train
from diffnaf.diffusion.network import DualBranch
from diffnaf.diffusion.weights import load_weights
from diffnaf.simulation.phantoms import solids
from diffnaf.study.plan import read_plan
from diffnaf.study.tables import paired_difference
from diffnaf.training.likeness import are_alike, thumbnail

STUDY = """
views = [6, 10]
size = 16
reference = "fdk"
[methods]
fdk = {}
"a | $b_" = { method = "diff-naf", iterations = 8, rounds = 2, fast = true }
[subjects]
one = { volume = "one.nii" }
dense = { scan = "dense" }
"""


def test_a_study_reports_resumes_and_reruns_what_changed(tmp_path, run, monkeypatch):
    save_volume(Volume(exact.values(exact.GRID), exact.GRID), tmp_path / "one.nii")
    save_scan(exact.scan(exact.turntable(np.arange(60) * 6)), tmp_path / "dense")
    (tmp_path / "study.toml").write_text(STUDY)
    assert run("study", tmp_path / "study.toml", "-o", tmp_path / "out")[0] == 0
    with (tmp_path / "out" / "runs.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 8
    assert all(15 < float(row["psnr"]) < 50 and float(row["seconds"]) > 0 < float(row["peak_gb"]) for row in rows)
    assert [bool(row["withheld_rmse"]) for row in rows] == [False] * 4 + [True] * 4
    table = (tmp_path / "out" / "table.md").read_text("utf-8")
    assert table.count(r"| a \| \$b\_ |") == table.count("±") == 2
    assert "LEAKY" not in table
    for name in "slices", "new_views", "rounds", "views", "time":
        assert imageio.imread(tmp_path / "out" / f"{name}.png").std() > 5

    monkeypatch.setattr("diffnaf.study.run.draw_figures", lambda *_: [])
    kept = {path: path.stat().st_mtime_ns for path in (tmp_path / "out" / "runs").iterdir()}
    (tmp_path / "study.toml").write_text(STUDY.replace("fdk = {}", 'fdk = { method = "sart", iterations = 1 }'))
    run_study(tmp_path / "study.toml", tmp_path / "out")
    assert all(path.stat().st_mtime_ns == written for path, written in kept.items())
    assert len(list((tmp_path / "out" / "runs").iterdir())) == 12


def test_paired_intervals_are_students():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 5))
    mean, reach = paired_difference(ours, theirs)
    assert (mean - reach, mean + reach) == pytest.approx(tuple(stats.ttest_rel(ours, theirs).confidence_interval()))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    for seed in range(2):
        save_volume(solids(48, seed), folder / "volumes" / f"s{seed}.nii")
    train(folder / "volumes", folder / "w.safetensors", refiner="views", steps=1, scans=1, size=16, iterations=2)
    return folder


@pytest.mark.parametrize("name", ["other.nii.gz", "other.tif", "other.dcm"])
def test_a_subject_that_was_trained_on_is_refused_in_any_format(name, trained, tmp_path):
    save_volume(solids(48, 0), tmp_path / name)
    study = f"views = 6\nsize = 12\nsubjects.new.volume = '{name}'\n"
    study += f"methods.diff-naf = {{ weights = '{trained / 'w.safetensors'}', iterations = 2, rounds = 1 }}\n"
    (tmp_path / "study.toml").write_text(study)
    with pytest.raises(InputError, match=r"was trained on new, as 's0'.*leaky = true"):
        run_study(tmp_path / "study.toml", tmp_path / "out")
    if name.endswith(".tif"):
        (tmp_path / "study.toml").write_text("leaky = true\n" + study.replace("views = 6", "views = [5, 6]"))
        run_study(tmp_path / "study.toml", tmp_path / "out")
        assert (tmp_path / "out" / "table.md").read_text("utf-8").count("LEAKY") == 2
        assert all(line.endswith("True") for line in (tmp_path / "out" / "runs.csv").read_text().splitlines()[1:])


def test_an_object_is_recognised_after_any_conversion_and_others_are_not():
    values = ndimage.gaussian_filter(solids(64, 0).values, 0.7)
    known = thumbnail(values)
    changed = [
        np.round(values / values.max() * 255),
        values * 5e4 - 1000,
        np.pad(values, [(3, 30), (0, 0), (9, 9)]),
        values.transpose(2, 0, 1)[::-1],
        ndimage.zoom(values, (0.7, 0.7, 1.6), order=1, grid_mode=True, mode="nearest"),
    ]
    assert all(are_alike(known, thumbnail(other)) for other in changed)
    assert not any(are_alike(known, thumbnail(solids(64, seed).values)) for seed in range(1, 5))


@pytest.mark.costly(first=0)
def test_a_study_trains_refiners_without_their_parts(trained, tmp_path):
    save_volume(solids(32, 9), tmp_path / "new.nii")
    study = "views = 6\nsize = 16\nsubjects.new.volume = 'new.nii'\n"
    for part in "drat", "noise_branch", "diffusion":
        study += f"methods.{part} = {{ method = 'diff-naf', weights = '{part}', iterations = 3, rounds = 1 }}\n"
        study += f"refiners.{part} = {{ volumes = '{trained / 'volumes'}', "
        study += f"steps = 3, scans = 1, size = 16, {part} = false }}\n"
    (tmp_path / "study.toml").write_text(study)
    assert len({record.psnr for record in run_study(tmp_path / "study.toml", tmp_path / "out").values()}) == 3
    made = [
        load_weights(path, DualBranch)[0].architecture for path in (tmp_path / "out/refiners").glob("*.safetensors")
    ]
    assert sorted((a.drat, a.noise_branch, a.diffusion) for a in made) == [(0, 1, 1), (1, 0, 1), (1, 1, 0)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("views", "view", "Did you mean views"),
        ("rounds", "round", "Did you mean rounds"),
        ("rounds = 2", "labels = 'few'", "labels must be"),
        ("diff-naf", "best", "Unknown method"),
        ('"a | $b_"', '"=1+1"', "must begin with a letter"),
        ("volume =", "truth =", "either a scan or a volume"),
        ("[6, 10]", "[6, 6]", "stands twice"),
        ('reference = "fdk"', 'reference = "tv"', "must be one of"),
    ],
)
def test_mistakes_in_a_study_are_named(old, new, message, tmp_path):
    (tmp_path / "study.toml").write_text(STUDY.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_plan(tmp_path / "study.toml")


@pytest.mark.parametrize("path", sorted((Path(__file__).parents[1] / "studies").glob("*.toml")), ids=lambda p: p.name)
def test_the_committed_studies_read(path):
    assert len(list(read_plan(path).runs())) >= 4


def test_evaluate_states_its_range(run, tmp_path):
    truth = np.random.default_rng(0).choice([1.0, 3.0], (8, 8, 8)).astype(np.float32)
    for name, values, voxel in ("a.nii", truth + 0.02, 2), ("b.npy", truth, 2), ("c.nii", truth, 3):
        save_volume(Volume(values, Grid(8, voxel)), tmp_path / name)
    scores = json.loads(run("evaluate", tmp_path / "a.nii", tmp_path / "b.npy", "--json")[1])
    assert scores == pytest.approx({"psnr": 40, "ssim": 1, "rmse": 0.02, "data_range": 2}, abs=1e-3)
    assert evaluate(truth + 0.02, truth, 20).psnr == pytest.approx(60)
    assert "Give one grid" in run("evaluate", tmp_path / "a.nii", tmp_path / "c.nii")[0]
