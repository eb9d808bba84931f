import os
import sys
from collections import Counter
from pathlib import Path

import exact
import numpy as np
import pytest
import tifffile
from hypothesis import settings

from diffnaf.cli.commands import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--every-case", action="store_true", help="also run the later cases of tests marked costly")


def pytest_collection_modifyitems(config, items):
    seen, later = Counter(), []
    for item in items:
        if mark := item.get_closest_marker("costly"):
            seen[item.function] += 1
            later += [item] * (seen[item.function] > mark.kwargs.get("first", 1))
    if not config.getoption("every_case"):
        config.hook.pytest_deselected(items=later)
        items[:] = [item for item in items if item not in later]


def pytest_configure(config):
    """Small problems gain more from processes than threads. Workers load NumPy before this file, so they inherit it."""
    if config.getoption("numprocesses", None):
        os.environ.update({f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "NUMBA")})


@pytest.fixture
def real_scans():
    folder = Path(__file__).parents[2] / "shared" / "real"
    if not folder.exists():
        pytest.skip("the measured scans are not at hand")
    return folder


@pytest.fixture(scope="session")
def sparse_scan():
    return exact.scan(exact.full_turn(15))


@pytest.fixture
def write_folder(tmp_path, sparse_scan):
    """Writes the sparse scan's vectors and some images, by default its 16-bit intensities, as a scanner would."""

    def write(images=None, name="scan", pattern="view{}.tif", save=tifffile.imwrite):
        if images is None:
            images = np.round(50000 * np.exp(-sparse_scan.line_integrals)).astype(np.uint16)
        folder = tmp_path / name
        (folder / pattern).parent.mkdir(parents=True)
        np.savetxt(folder / "vectors.txt", sparse_scan.geometry.vectors.reshape(-1, 12), "%.6f", header="vectors")
        for index, image in enumerate(images):
            save(folder / pattern.format(index), image)
        return folder

    return write


@pytest.fixture
def run(monkeypatch, capsys):
    """The command's exit status, which is its message if it failed, and what it printed."""

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["diffnaf", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().out

    return call
