import re
from pathlib import Path

import pytest

from diffnaf.io.tables import read_vectors

DOCS = Path(__file__).parents[1] / "docs"


def test_the_projector_example_recovers_its_block():
    names = {}
    exec(re.findall(r"```python\n(.*?)```", (DOCS / "api.md").read_text("utf-8"), re.DOTALL)[1], names)
    assert names["volume"].values.mean() == pytest.approx(0.02, rel=0.03)


def test_the_vectors_example_reads(tmp_path):
    (tmp_path / "vectors.txt").write_text(re.search(r"# source xyz.*\n.*", (DOCS / "scans.md").read_text("utf-8"))[0])
    assert read_vectors(tmp_path / "vectors.txt")[0, 1] == -300
