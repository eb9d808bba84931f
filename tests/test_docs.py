import re
from pathlib import Path

import numpy as np
import pytest
import tifffile

from diffnaf import load_scan
from diffnaf.io.tables import read_vectors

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
