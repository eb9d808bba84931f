import re
from pathlib import Path

import exact
import numpy as np
import pytest
import tifffile

from diffnaf import load_scan, reconstruct
from diffnaf.io.tables import read_vectors
from diffnaf.methods import METHODS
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
    for name, steps in ("diff-voxels", 400), ("landweber", None):
        exact.assert_right(reconstruct(sparse_scan, name, size=24, iterations=steps, rounds=1), 0.1)


def test_the_study_example_reads(tmp_path):
    example = re.search(r"```toml\n(.*?)```", (DOCS / "studies.md").read_text("utf-8"), re.DOTALL)[1]
    (tmp_path / "study.toml").write_text(example)
    assert len(list(read_plan(tmp_path / "study.toml").runs())) == 18
