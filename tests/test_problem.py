"""The problem, the result and its record, and what an observer is shown."""

import json
import re
from collections import Counter
from pathlib import Path

import exact
import numpy as np
import pytest
import torch
from torch.nn.functional import avg_pool2d

import diffnaf
from diffnaf import Geometry, InputError, Observer, Projector, Scan, Variant, load_scan, reconstruct
from diffnaf.inverse.data_term import DataTerm
from diffnaf.inverse.variation import descend
from diffnaf.runtime.settings import CPU


class Blurring:
    """A projector, and a detector that averages 9 x 9 pixels."""

    def __init__(self, projector):
        self.sharp, self.geometry, self.grid = projector, projector.geometry, projector.grid

    def __call__(self, volume):
        return avg_pool2d(self.sharp(volume), 9, 1, 4)

    def adjoint(self, views):
        return self.sharp.adjoint(avg_pool2d(views, 9, 1, 4))

    def __getitem__(self, views):
        return Blurring(self.sharp[views])


def test_the_data_term_takes_any_forward_model(sparse_scan):
    grid = exact.GRID.with_size(24)
    sharp, truth = Projector(sparse_scan.geometry, grid), exact.values(grid)
    blurred = Scan(sparse_scan.geometry, avg_pool2d(torch.from_numpy(sparse_scan.line_integrals), 9, 1, 4))
    unaware, aware = (
        exact.relative_error(
            0.02 * descend(DataTerm(model, blurred, CPU).in_units_of(0.02), 0.002, range(80))[0], truth
        )
        for model in (sharp, Blurring(sharp))
    )
    assert aware < 0.7 * unaware


def test_the_record_tells_what_was_found_and_taken(write_folder, tmp_path):
    true = exact.turntable(np.arange(30) * 12, offset=4)
    folder = write_folder(exact.counts(true))
    np.savetxt(folder / "vectors.txt", exact.turntable(np.arange(30) * 12).vectors.reshape(-1, 12))
    diffnaf.reconstruct_files(folder, tmp_path / "v.npy", views=15, size=24, calibrate=["offset"])
    record = json.loads((tmp_path / "v.npy.json").read_text())
    assert record["view_numbers"] == list(range(0, 30, 2))
    assert record["settings"].items() >= {"calibrate": ["offset"], "tv_weight": None}.items()
    assert record["settings"]["iterations"] >= 8  # what the default took
    assert record["settings"]["rounds"] > 0 < record["kept_share"] <= 1
    assert 1e-4 < record["tv_weight"] < 0.1
    assert record["typical_attenuation"] == pytest.approx(0.02, rel=0.2)
    np.testing.assert_allclose(Geometry(**record["geometry"]).vectors, true.vectors[::2], atol=0.2)
    assert reconstruct(load_scan(folder)[[4, 9, 20]], "sart", size=8, force=True).record["view_numbers"] == [4, 9, 20]


@pytest.mark.parametrize(
    ("method", "options", "stages"),
    [
        ("fdk", {}, ["FDK"]),
        ("sart", {"iterations": 2}, ["SART, sweep 1", "SART, sweep 2"]),
        ("tv", {}, ["Trying TV weight 1", "Trying TV weight 2", "TV"]),
        (None, {"rounds": 2}, ["TV", "Refining without some views, step 1", "Refining, step 1", "Refining, step 2"]),
        ("diff-naf", {"rounds": 1}, ["Fitting the field coarsely", "Round 1 of 1: fitting"]),
        ("neat", {"iterations": 100}, ["Fitting the field"]),
    ],
)
def test_an_observer_is_shown_each_stage_in_the_results_own_terms(method, options, stages, sparse_scan):
    seen = {}

    class Watcher(Observer):
        def on_volume(self, seconds, stage, finished, values):
            seen[stage] = values().numpy()

    slab = diffnaf.Grid((20, 18, 6), 2.5)  # the fits work on more than this
    volume = reconstruct(sparse_scan, method, grid=slab, observer=Watcher(), **options)
    assert [stage for stage in seen if stage in stages] == stages
    assert np.array_equal(seen.pop("Done"), volume.values)
    assert all(exact.relative_error(values, exact.values(slab)) < 0.5 for values in seen.values())


@pytest.mark.costly
@pytest.mark.parametrize(("method", "options"), [(None, {}), ("tv", {}), ("naf", {"iterations": 5}), ("sart", {})])
def test_a_report_repeats_no_weight_search(method, options, sparse_scan, tmp_path):
    scan = sparse_scan.binned((2, 2))

    def begun(**more):
        stages = []
        reconstruct(scan, method, size=16, progress=lambda *at: stages.append(at[:2]), **options, **more)
        return Counter(stage for stage, done in stages if not done)

    alone, reported = begun(), begun(report=tmp_path / "page.html")
    assert reported["Trying TV weight 1"] == 1
    assert method or set(reported - alone) == {"Checking that the views agree"}


def test_an_ablation_that_the_method_lacks_is_an_error(sparse_scan):
    with pytest.raises(InputError, match="naf has no use for `labels`"):
        reconstruct(sparse_scan, "naf", variant=Variant(labels="none"))


def test_only_the_command_names_its_flags():
    package = Path(diffnaf.__file__).parent
    sources = [path for path in package.rglob("*.py") if path.parent.name != "cli"]
    assert len(sources) > 50
    assert not [path for path in sources if re.search(r"(?<![\w-])--[a-z]", path.read_text("utf-8"))]


def test_a_full_gpu_is_explained(run, write_folder, tmp_path, monkeypatch):
    def fill(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(Projector, "adjoint", fill)
    assert (
        "The GPU ran out of memory. Use a smaller --size"
        in run("reconstruct", write_folder(), "-o", tmp_path / "v.npy")[0]
    )
