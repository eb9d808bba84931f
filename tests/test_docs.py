import json
import re
import shlex
from functools import reduce
from pathlib import Path

import exact
import nibabel
import numpy as np
import pytest
import tifffile

from diffnaf import load_scan, load_volume, reconstruct
from diffnaf.core.layouts import Turntable
from diffnaf.io.tables import read_vectors
from diffnaf.methods.catalogue import METHODS
from diffnaf.simulation.phantoms import PHANTOMS, head
from diffnaf.study.plan import read_plan

DOCS = Path(__file__).parents[1] / "docs"


def test_the_projector_example_recovers_its_block():
    names = {}
    exec(re.findall(r"```python\n(.*?)```", (DOCS / "api.md").read_text("utf-8"), re.DOTALL)[1], names)
    assert names["volume"].values.mean() == pytest.approx(0.02, rel=0.03)


def test_the_vectors_example_reads(tmp_path):
    (tmp_path / "vectors.txt").write_text(re.search(r"# source xyz.*\n.*", (DOCS / "scans.md").read_text("utf-8"))[0])
    assert read_vectors(tmp_path / "vectors.txt")[0, 1] == -300


def test_the_scan_toml_examples_read(tmp_path):
    circle, scanner = re.findall(r"```toml\n(.*?)```", (DOCS / "scans.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "scanner.toml").write_text(scanner)
    for name in "gaps", "flats/0", *(f"scan/views/{view}" for view in range(24)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(tmp_path / f"{name}.tif", np.full((8, 8), 900, np.uint16))
    for text, panels in (circle, 20), ('scanner = "../scanner.toml"', 3):
        (tmp_path / "scan" / "scan.toml").write_text(text)
        geometry = load_scan(tmp_path / "scan").geometry
        assert (len(geometry), geometry.panels().max() + 1) == (24, panels)
        assert geometry.detector_distance == pytest.approx(450)


def test_the_users_field_and_method_work(monkeypatch, sparse_scan):
    for name in "voxels", "diff-voxels", "landweber":  # so that they are removed afterwards
        monkeypatch.setitem(METHODS, name, None)
        del METHODS[name]
    exec(re.search(r"```python\n(.*?)```", (DOCS / "studies.md").read_text("utf-8"), re.DOTALL)[1], {})
    for name, options in ("diff-voxels", {"iterations": 400, "rounds": 1}), ("landweber", {}):
        exact.assert_right(reconstruct(sparse_scan, name, size=24, **options), 0.1)


def test_the_study_example_reads(tmp_path):
    example = re.search(r"```toml\n(.*?)```", (DOCS / "studies.md").read_text("utf-8"), re.DOTALL)[1]
    (tmp_path / "study.toml").write_text(example)
    assert len(list(read_plan(tmp_path / "study.toml").runs())) == 18


def commands(page):
    blocks = page.read_text("utf-8").split("```")[1::2]
    return re.findall(r"^diffnaf (.*)", "\n".join(blocks), re.MULTILINE)


def test_the_first_scan_page_works(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_scan").mkdir()
    settings = re.search(r"```toml\n(.*?)```", (DOCS / "first_scan.md").read_text("utf-8"), re.DOTALL)[1]
    Path("my_scan/scan.toml").write_text(settings.replace("0.74052", "2.6").replace("step = 1", "step = 9"))
    table = Turntable(308.7, 457.7, (2.6, 2.6), np.arange(40) * 9.0, axis_column=16, horizontal=True)
    for view, image in enumerate(exact.counts(table.geometry((32, 26)))):
        tifffile.imwrite(f"my_scan/{view}.tif", image)
    for command in commands(DOCS / "first_scan.md"):
        assert run(*command.replace("--size 64", "--size 16").split())[0] == 0
    exact.assert_right(load_volume("volume.nii.gz"))
    assert "Good:" in Path("report.html").read_text("utf-8")


def test_the_readme_works(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PHANTOMS, "head", lambda *_: head(24))
    readme = DOCS.parent / "README.md"
    assert [run(*command.split())[0] for command in commands(readme)] == [0, 0]
    exec(re.search(r"```python\n(.*?)```", readme.read_text("utf-8"), re.DOTALL)[1], {})
    assert load_volume("volume.nii.gz").values.max() == pytest.approx(0.05, rel=0.3)


def test_the_scanner_at_work_page_works(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "beads", "head", "machined":
        monkeypatch.setitem(PHANTOMS, name, lambda _, seed, make=PHANTOMS[name]: make(72, seed))
    smaller = {"--frames 6": "--frames 2", "--views 60": "--views 31", "--size 64": "--size 20", "1.25": "3"}
    for line in "".join((DOCS / "at_work.md").read_text("utf-8").split("```")[1::2]).splitlines():
        program, *words = shlex.split(reduce(lambda text, pair: text.replace(*pair), smaller.items(), line)) or [""]
        if program == "echo":
            with Path(words[-1]).open("a") as file:
                print(words[0], file=file)
        elif program:
            assert run(*words)[0] == 0
    records = [json.loads(nibabel.load(f"{name}.nii.gz").header.extensions[0].content) for name in ("film", "part")]
    assert [frame["pooled_frames"] for frame in records[0]["frames"]] == [[1], [0]]
    assert records[0]["frames"][0]["settings"]["calibrate"] == records[1]["settings"]["calibrate"] == []
    assert records[1]["prior"]["used"]
    assert load_volume("pores.nii.gz").values.min() < -0.005


def test_links_lead_somewhere():
    for page in [*DOCS.glob("*.md"), DOCS.parent / "README.md"]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8", "replace"), re.MULTILINE) if anchor else []
            assert target.exists()
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], page
