import re
import subprocess
import sys

import exact
import imageio.v3 as imageio
import nibabel
import numpy as np
import pytest


def test_default_method_writes_millimetres_in_the_scans_frame(run, write_folder, tmp_path):
    status, printed = run("reconstruct", write_folder(), "--size", 32, "--iterations", 30, "-o", tmp_path / "v.nii.gz")
    image = nibabel.load(tmp_path / "v.nii.gz")
    assert status == 0
    assert "15 views by diff-naf-plus" in printed
    assert max(image.shape) == 32
    exact.assert_shows_phantom(image.get_fdata(), image.affine)


def test_fast_shows_the_phantom_and_is_checked(run, write_folder, tmp_path):
    _, printed = run("reconstruct", write_folder(), "--size", 32, "--fast", "-o", tmp_path / "v.nii")
    image = nibabel.load(tmp_path / "v.nii")
    assert "Withheld views confirm" in printed
    exact.assert_shows_phantom(image.get_fdata(), image.affine)


def test_the_size_that_a_refusal_offers_is_accepted(run, write_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("diffnaf.runtime.settings.free_memory", lambda _: 6e6)
    command = "reconstruct", write_folder(), "-o", tmp_path / "v.npy", "--fast", "--size"
    offered = int(re.search(r"--size (\d+)", run(*command, 100)[0])[1])
    assert run(*command, offered)[0] == 0
    assert "GB of memory" in run(*command, 2 * offered)[0]


@pytest.mark.parametrize(("limit", "refused"), [("1000000\n", True), ("max\n", False)])
def test_a_containers_memory_limit_counts(limit, refused, run, write_folder, tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text(limit)
    monkeypatch.setattr("diffnaf.runtime.memory._CONTAINER_LIMIT", tmp_path / "memory.max")
    status, _ = run("reconstruct", write_folder(), "-o", tmp_path / "v.npy", "--method", "fdk", "--size", 16)
    assert ("GB of memory" in str(status)) == refused


def test_simulate_then_reconstruct(run, tmp_path):
    nibabel.save(nibabel.Nifti1Image(exact.values(exact.GRID), exact.GRID.affine), tmp_path / "in.nii")
    assert run("simulate", tmp_path / "in.nii", "--views", 60, "--arc", 220, "-o", tmp_path / "scan")[0] == 0
    for name in "v.nii", "v.npy":
        assert run("reconstruct", tmp_path / "scan", "--method", "fdk", "--voxel", 1.5, "-o", tmp_path / name)[0] == 0
    image, array = nibabel.load(tmp_path / "v.nii"), np.load(tmp_path / "v.npy")
    exact.assert_shows_phantom(array, image.affine)
    assert array.dtype == np.float32


def test_demo(run, tmp_path):
    status, printed = run("demo", "--size", 24, "-o", tmp_path / "demo.png")
    scores = {line.split()[0]: float(line.split()[1]) for line in printed.splitlines() if line.endswith("PSNR")}
    assert status == 0
    assert min(scores["diff-naf-plus"], scores["sart"]) > scores["fdk"] + 1
    assert imageio.imread(tmp_path / "demo.png").std() > 20
    assert f"{max(scores, key=scores.get)} comes closest" in (tmp_path / "demo.html").read_text("utf-8")


def truncate(path):
    path.write_bytes(path.read_bytes()[:500])


def flatten_a_pixel(folder):
    table = np.loadtxt(folder / "vectors.txt")
    table[4, 6:9] = 0
    np.savetxt(folder / "vectors.txt", table)


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda folder: folder.rename(folder.with_name("gone")), [], "no scan at"),
        (lambda folder: (folder / "vectors.txt").unlink(), [], "a vectors.txt"),
        (lambda folder: (folder / "view14.tif").unlink(), [], "describes 15 views, but"),
        (lambda folder: truncate(folder / "view3.tif"), [], "view3.tif"),
        (lambda folder: imageio.imwrite(folder / "view3.tif", np.ones((5, 6), np.uint16)), [], "view3.tif is uint16"),
        (flatten_a_pixel, [], "vectors.txt: Impossible geometry in view 4"),
        (None, ["--views", 16], "--views from 1 to 15"),
        (None, ["--size", 20000], "Use --size"),
        (None, ["--voxel", 1e-30], "GB of memory"),
        (None, ["--voxel", 0], "--voxel must be"),
        (None, ["--extent", 5, -5, 5], "--extent must be"),
        (None, ["--centre", 0, 0, 900], "No view sees"),
        (None, ["--water", 0], "Water's attenuation"),
        (None, ["--calibrate", "tilt"], "Cannot calibrate 'tilt'"),
        (None, ["--beam-hardening", "much"], "auto, or a number"),
        (None, ["--iterations", 0], "--iterations must be"),
        (None, ["--seconds", 5], "diff-naf-plus has no use for --seconds"),
        (None, ["--method", "tv", "--published"], "tv has no use for --published"),
        (None, ["--method", "naf", "--weights", "w"], "naf has no use for --weights"),
        (None, ["--method", "sart", "--rounds", 2], "sart has no use for --rounds"),
        (None, ["--method", "fdk", "--iterations", 2], "fdk has no use for --iterations"),
        (None, ["--method", "best"], "Unknown method 'best'"),
        (None, ["--device", "cuda:99"], "--device cpu"),
        (None, ["--weights", "absent.safetensors"], "absent.safetensors"),
        (None, ["-o", "volume.jpg"], ".nii.gz"),
    ],
)
def test_bad_input_gives_one_line_and_loses_nothing(spoil, options, message, run, write_folder, tmp_path):
    folder, output = write_folder(), tmp_path / "v.npy"
    output.write_text("earlier")
    if spoil:
        spoil(folder)
    status, _ = run("reconstruct", folder, "-o", output, *options)
    assert message in status
    assert "\n" not in status
    assert output.read_text() == "earlier"


def test_an_error_is_all_that_reaches_stderr(write_folder, tmp_path):
    folder = write_folder()
    (folder / "view0.tif").write_bytes(b"II*\0\xff\xff\0\0")
    command = [sys.executable, "-m", "diffnaf", "reconstruct", folder, "-o", tmp_path / "v.npy"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: ")
    assert done.stderr.count("\n") == 1


def test_the_command_and_inspect_need_no_torch(write_folder):
    code = f"import sys, diffnaf.cli.commands; diffnaf.inspect({str(write_folder())!r}); "
    code += "assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_importing_changes_no_global_state():
    state = (
        "[dict(os.environ), torch.get_num_threads(), torch.get_rng_state().tolist(), torch.is_grad_enabled(), "
        "numpy.geterr(), logging.getLogger().handlers[:], logging.getLogger('diffnaf').level]"
    )
    code = f"import os, logging, numpy, torch; before = {state}; from diffnaf import *; assert before == {state}"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
