"""What the first release stored still opens, and the examples in its manual still run."""

import glob
import re
import shlex
import shutil
from pathlib import Path

import exact
import numpy as np
import pytest
import tifffile
import torch
from safetensors.torch import load_file

import diffnaf
from diffnaf.inverse.problem import Problem
from diffnaf.inverse.tv_fit import TvFit
from diffnaf.methods.catalogue import METHODS
from diffnaf.methods.plus.refiner import RefinerInput, load_refiner, refine, softened
from diffnaf.runtime.settings import CPU, Settings
from diffnaf.simulation.phantoms import PHANTOMS, head
from diffnaf.training.volume_learner import VolumeLearner

RELEASED = Path(__file__).with_name("released")
PAGES = dict(re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", (RELEASED / "examples.md").read_text("utf-8"), re.S | re.M))


def test_a_saved_scan_opens_whole():
    scan, geometry = diffnaf.load_scan(RELEASED / "scan"), exact.turntable(np.arange(8) * 45, (14, 18), 5.6)
    weights = np.ones(geometry.shape)
    weights[:, 0], weights[2, 3, 4] = 0.5, 0
    np.testing.assert_allclose(scan.geometry.vectors, geometry.vectors, atol=1e-9)
    np.testing.assert_allclose(scan.line_integrals, exact.line_integrals(geometry) * (weights > 0), atol=1e-6)
    assert np.array_equal(scan.weights, weights)
    assert (scan.grid, scan.unknowns) == (diffnaf.Grid((16, 14, 12), 3.2, (0.5, -1, 0)), {"roll"})


def test_its_weights_give_the_volume_that_they_gave():
    scan, stored = diffnaf.load_scan(RELEASED / "scan"), diffnaf.load_volume(RELEASED / "volume.nii.gz")
    volume = diffnaf.reconstruct(scan, weights=RELEASED / "trained_volume.safetensors")
    assert stored.grid.may_be(volume.grid)
    truth = exact.values(volume.grid)
    assert exact.relative_error(volume.values, truth) < exact.relative_error(stored.values, truth)
    # That version took all six steps from the TV volume, and kept all of their change.
    problem = Problem(scan, stored.grid, Settings())
    fit, network = TvFit(level := problem.fine, Settings()), load_refiner(RELEASED / "trained_volume.safetensors", CPU)
    refined = refine(network, RefinerInput(softened(level), fit.volume(), level.noise, fit.weight), Settings(), 6)
    assert exact.relative_error(level.unit * problem.cropped_array(refined.volume), stored.values) < 0.03
    field = diffnaf.reconstruct(scan, "diff-naf", rounds=1, weights=RELEASED / "trained_views.safetensors")
    exact.assert_right(field, 0.1)


@pytest.mark.parametrize(("refiner", "size"), [("views", 16), ("volume", 32)])
def test_its_training_checkpoints_resume(refiner, size, tmp_path):
    shutil.copytree(RELEASED / "work", tmp_path / "w.safetensors.work")
    options = {"refiner": refiner, "start": RELEASED / f"{refiner}.safetensors", "size": size, "iterations": 3}
    seen = []
    diffnaf.train(
        RELEASED / "subjects",
        tmp_path / "w.safetensors",
        steps=20,
        scans=1,
        progress=lambda *at: seen.append(at),
        **options,
    )
    assert [done for stage, done, _ in seen if stage == "Training"] == [20]
    found, stored = load_file(tmp_path / "w.safetensors"), load_file(RELEASED / f"trained_{refiner}.safetensors")
    torch.testing.assert_close(found, stored, rtol=0, atol=0)


def blocks(page, language):
    return [text for kind, text in re.findall(r"```(\w*)\n(.*?)```", PAGES[page], re.S) if kind == language]


@pytest.fixture
def commands(run, tmp_path, monkeypatch):
    """Runs a page's `diffnaf` commands in an empty folder, with smaller defaults. Returns how many there were."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PHANTOMS, "head", lambda *_: head(20))
    monkeypatch.setattr("diffnaf.core.field_of_view._LARGEST_DEFAULT_SIZE", 24)

    def run_page(page, *more, most=None):
        lines = re.findall(r"^diffnaf (.*)", "".join(blocks(page, "")), re.M)[:most]
        for line in lines:
            words = [each for word in shlex.split(line) for each in sorted(glob.glob(word)) or [word]]  # noqa: PTH207
            assert run(*words, *(more if words[0] == "train" else ()))[0] == 0, line
        return len(lines)

    return run_page


def write_views(folder, images):
    Path(folder).mkdir(parents=True)
    for view, image in enumerate(images):
        tifffile.imwrite(f"{folder}/{view}.tif", image)


def save_exact(folder, views):
    diffnaf.save_scan(exact.scan(exact.turntable(np.arange(views) * 360 / views)), folder)


def test_the_readme_and_the_api(commands):
    assert commands("README.md") == 2
    names = {}
    for block in blocks("README.md", "python") + blocks("docs/api.md", "python"):
        exec(block, names)
    assert diffnaf.load_volume("volume.nii.gz").values.max() == pytest.approx(0.04, rel=0.3)
    assert names["volume"].values.mean() == pytest.approx(0.02, rel=0.03)


def test_the_first_scan_and_the_report(commands):
    turn = diffnaf.Geometry.circular(
        np.radians(-90 - np.arange(360)),
        source_to_axis=308.7,
        source_to_detector=457.7,
        pixel=0.74052,
        detector_shape=(28, 32),
    )
    lying = diffnaf.Geometry(turn.vectors[:, [0, 1, 3, 2]] * np.array([1, 1, -1, 1])[:, None], (32, 28))
    small = [(4 * mu, np.divide(centre, 4), np.divide(radii, 4), tilt) for mu, centre, radii, tilt in exact.ELLIPSOIDS]
    write_views("my_scan", exact.counts(lying, small))
    Path("my_scan/scan.toml").write_text(*blocks("docs/first_scan.md", "toml"))
    assert commands("docs/first_scan.md") + commands("docs/report.md") == 4
    volume = diffnaf.load_volume("volume.nii.gz")
    exact.assert_shows_phantom(volume.values / 4, np.diag([4, 4, 4, 1]) @ volume.grid.affine)
    assert "Good:" in Path("report.html").read_text("utf-8")


def test_scans(commands):
    save_exact("my_scan", 30)
    diffnaf.save_volume(head(20), "ct.nii.gz")
    assert commands("docs/scans.md", most=3) == 3
    exact.assert_right(diffnaf.load_volume("volume.nii.gz"))
    assert len(diffnaf.load_scan("scan")) == 30


def test_scanners_files_and_arrays(commands, run):
    assert run(*blocks("docs/scans.md", "")[-1].splitlines()[-1].split()[1:])[0] == 0
    assert diffnaf.load_scan("scan").unknowns == {"sources"}
    circle, scanner = blocks("docs/scans.md", "toml")
    Path("scanner.toml").write_text(scanner)
    write_views("flats", [np.full((28, 36), 50000, np.uint16)])
    tifffile.imwrite("gaps.tif", np.ones((28, 36), np.uint8))
    write_views("part/views", exact.counts(exact.turntable(np.arange(24) * 18)))
    for text, panels in (circle, 20), ('scanner = "../scanner.toml"', 3):
        Path("part/scan.toml").write_text(text)
        assert diffnaf.load_scan("part").geometry.panels().max() + 1 == panels


def test_batches(commands):
    for name in "ab":
        save_exact(f"scans/{name}", 12)
    assert commands("docs/volumes.md") == 1
    exact.assert_right(diffnaf.load_volume("volumes/b.nii.gz"))


def test_training(commands, monkeypatch):
    shutil.copytree(RELEASED / "subjects", "my_volumes")
    save_exact("my_scan", 12)
    monkeypatch.setattr(VolumeLearner, "default_steps", 16)
    assert commands("docs/training.md", "--size", 32, "--scans", 1, most=2) == 2
    exact.assert_right(diffnaf.load_volume("volume.nii.gz"))


def test_studies(commands, monkeypatch):
    for name in "voxels", "diff-voxels", "landweber":  # so that they are removed afterwards
        monkeypatch.setitem(METHODS, name, None)
        del METHODS[name]
    exec(*blocks("docs/studies.md", "python"), {})
    exact.assert_right(diffnaf.reconstruct(exact.scan(exact.full_turn(15)), "landweber", size=24), 0.1)

    grid, (study,) = diffnaf.Grid(8, 6.0), blocks("docs/studies.md", "toml")
    monkeypatch.setattr("diffnaf.methods.fields.grid_fit._DEFAULT_STEPS", 3)
    Path("my_study.toml").write_text(study.replace("64", "8").replace("120", "0.05").replace("20, 50", "6"))
    for name in "knee", "part":
        diffnaf.save_volume(diffnaf.Volume(exact.values(grid), grid), f"{name}.nii.gz")
    part = exact.scan(exact.turntable(np.arange(6) * 60))
    diffnaf.save_scan(diffnaf.Scan(part.geometry, part.line_integrals, grid=grid), "part_6")
    save_exact("walnut", 20)
    assert commands("docs/studies.md", most=1) == 1
    assert len(Path("results/runs.csv").read_text().splitlines()) == 1 + 9
