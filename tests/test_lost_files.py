"""No call replaces one of its inputs or another scan's volume, and no failure costs finished work."""

import os
import shutil
import subprocess
import sys

import exact
import imageio.v3 as imageio
import numpy as np
import pytest

from diffnaf import InputError, load_volume, phantom, reconstruct, reconstruct_files, save_volume, train
from diffnaf.methods.plus.refiner import SHIPPED_WEIGHTS

QUICK = ["--method", "fdk", "--size", 16, "--corrections", "none"]
TOML = 'unit = "mm"\nsource_to_axis = 120\nsource_to_detector = 200\npixel = 2.8\nangles = { arc = 360 }\n'
NIKON = """[XTekCT]\nSrcToObject=120\nSrcToDetector=200\nDetectorPixelsX=36\nDetectorPixelsY=28
DetectorPixelSizeX=2.8\nDetectorPixelSizeY=2.8\nProjections=20\nAngularStep=18"""
COUNTS = exact.counts(exact.turntable(np.arange(12) * 30))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def scan(tmp_path):
    (folder := tmp_path / "scan").mkdir()
    (folder / "scan.toml").write_text(TOML)
    for number, image in enumerate(COUNTS):
        imageio.imwrite(folder / f"{number}.png", image)
    imageio.imwrite(folder / "flat.tif", np.full(COUNTS.shape[1:], 50000, np.uint16))
    return folder


@pytest.mark.parametrize("broken", [False, True], ids=["sound", "broken"])
@pytest.mark.parametrize("name", ["scan/scan.toml", "scan/3.png", "scan/../scan/11.png", "link.png", "volume.nii"])
def test_a_picture_replaces_no_input_and_nothing_but_a_picture(name, broken, scan, run, tmp_path):
    os.link(scan / "5.png", tmp_path / "link.png")
    save_volume(phantom("head", 8), tmp_path / "volume.nii")
    if broken:
        (scan / "scan.toml").write_text(TOML.replace("{ arc = 360 }", "[0, 90]"))
    before = contents(tmp_path)
    assert run("inspect", scan, "--picture", tmp_path / name)[0].startswith("Error: ")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["view3.tif", "flat.tif"])
def test_a_volume_replaces_no_image_even_one_that_is_not_read(name, run, write_folder):
    folder = write_folder()
    imageio.imwrite(folder / "flat.tif", np.full((52, 68), 50000, np.uint16))
    before = contents(folder)
    assert "is one of the inputs" in run("reconstruct", folder, "--views", 2, "-o", folder / name)[0]
    assert contents(folder) == before


def test_a_volume_beside_the_views_may_be_made_again(scan, run):
    assert [run("reconstruct", scan, "-o", scan / "volume.nii", *QUICK)[0] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("broken", [False, True], ids=["sound", "broken"])
def test_in_a_batch_no_output_replaces_another_scans_images(broken, run, write_folder, tmp_path):
    first, second = write_folder(name="view3"), write_folder(name="other")
    if broken:
        (second / "view9.tif").unlink()
    before = contents(tmp_path)
    assert "is one of the inputs" in run("reconstruct", first, second, "-o", second / "{name}.tif", *QUICK)[0]
    assert contents(tmp_path) == before


def test_our_own_outputs_are_not_taken_for_a_broken_scans_images(run, write_folder, tmp_path):
    folder = write_folder()
    (tmp_path / "notes.txt").write_text("Not a scan")
    command = "reconstruct", folder, tmp_path / "notes.txt", "-o", tmp_path / "{name}.tif", *QUICK
    assert ["Wrote" in run(*command)[1], "Skipped" in run(*command)[1]] == [True, True]
    (tmp_path / "part.xtekct").write_text(NIKON)
    assert [run("inspect", tmp_path / "part.xtekct", "--picture", tmp_path / "a.png")[0] for _ in range(2)] == [0, 0]


def test_training_replaces_neither_its_start_nor_a_subject(tmp_path):
    for seed in range(2):
        save_volume(phantom("solids", 16, seed), tmp_path / "volumes" / f"{seed}.nii")
    shutil.copyfile(SHIPPED_WEIGHTS, start := tmp_path / "start.safetensors")
    before = contents(tmp_path)
    for output in start, tmp_path / "volumes" / "1.nii":
        with pytest.raises(InputError, match="is one of the inputs"):
            train(tmp_path / "volumes", output, start=start, steps=1, scans=1, size=32)
    assert contents(tmp_path) == before


def test_scans_of_one_name_that_are_run_apart_keep_their_volumes(run, write_folder, sparse_scan, tmp_path):
    fainter = np.round(50000 * np.exp(-sparse_scan.line_integrals / 2)).astype(np.uint16)
    monday, tuesday = write_folder(name="monday/part"), write_folder(fainter, name="tuesday/part")
    output = tmp_path / "out" / "{name}.npy"
    assert run("reconstruct", monday, "-o", output, *QUICK)[0] == 0
    before = contents(tmp_path / "out")
    status, printed = run("reconstruct", tuesday, "-o", output, *QUICK)
    assert "failed" in status
    assert "another scan of the same name" in printed
    assert contents(tmp_path / "out") == before
    assert "Skipped" in run("reconstruct", monday.rename(tmp_path / "part"), "-o", output, *QUICK)[1]


def test_a_report_that_fails_does_not_cost_the_volume(sparse_scan, write_folder, tmp_path, monkeypatch):
    def fill_the_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("jinja2.Template.render", fill_the_disk)
    options = {"method": "sart", "size": 24, "corrections": (), "report": tmp_path / "page.html"}
    with pytest.raises(InputError, match=r"v\.nii was written, but its report was not.*No space left"):
        reconstruct_files(write_folder(), tmp_path / "v.nii", **options)
    exact.assert_right(load_volume(tmp_path / "v.nii"))
    with pytest.warns(UserWarning, match="report was not written.*No space left"):
        exact.assert_right(reconstruct(sparse_scan, **options))


def test_the_draft_of_a_killed_run_is_cleared_and_that_of_a_live_one_is_not(tmp_path):
    code = "import sys, pathlib; from diffnaf.io.files import replacing\n"
    code += "with replacing(pathlib.Path(sys.argv[1])) as draft: draft.write_text('half'); print(flush=True); input()"
    (tmp_path / ".diffnaf-notes").mkdir()
    command = [sys.executable, "-c", code, tmp_path / "other.nii"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        save_volume(phantom("head", 8), tmp_path / "v.nii")
        assert len(list(tmp_path.glob(".diffnaf-*/other.nii"))) == 1
        writer.kill()
    save_volume(phantom("head", 8), tmp_path / "v.nii")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".diffnaf-notes", "v.nii"]
