"""Volumes that do not fit into memory."""

import json
import shutil
from dataclasses import replace

import exact
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_long_jobs import killed_in, torchrun

from diffnaf import Grid, InputError, load_scan, reconstruct, reconstruct_files, save_scan
from diffnaf.core.slabs import THINNEST, cut_into, joined_slices
from diffnaf.methods.catalogue import METHODS

GRID = Grid((28, 26, 72), 1.8)
# The phantom, drawn out along the axis.
TALL = [
    (value, np.multiply(centre, (1, 1, 3)), np.multiply(radii, (1, 1, 3)), (0, 0, turn[2]))
    for value, centre, radii, turn in exact.ELLIPSOIDS
]


def tall_scan(views):
    geometry = exact.circle(
        np.arange(views) * 360 / views, source_to_axis=300, source_to_detector=450, pixel=2.2, detector_shape=(96, 40)
    )
    return replace(exact.scan(geometry, TALL), grid=GRID)


def share_of_the_whole(share, method, scan):
    return share * METHODS[method].bytes_needed(scan.geometry, GRID) / 1e9


def decibels_below(values, whole):
    truth = exact.values(GRID, TALL)
    return 20 * np.log10(np.linalg.norm(values - truth) / np.linalg.norm(whole - truth))


def read(path):
    return np.load(path), json.loads(path.with_suffix(".npy.json").read_text())


@pytest.fixture(scope="module")
def scan():
    return tall_scan(15)


@given(st.integers(THINNEST, 90), st.integers(1, 11), st.integers(0, 5), st.booleans())
def test_slabs_join_into_what_they_were_cut_from(size, count, margin, sideways):
    geometry = exact.turned(exact.full_turn(5), (90, 0, 0)) if sideways else exact.full_turn(5)
    wanted = Grid((3, size, 4) if sideways else (3, 4, size), 0.3, (1, 2, 3))
    slabs = cut_into(min(count, size // THINNEST), wanted, wanted.padded(margin), geometry)

    def ramp(grid):
        return (grid.points() @ (1, 10, 100)).reshape(grid.shape)

    joined = np.concatenate([*joined_slices(slabs, (slab.cropped(ramp(slab.working)) for slab in slabs))])
    assert np.allclose(np.moveaxis(joined, 0, slabs[0].axis), ramp(wanted))


def test_two_processes_make_one_volume_without_a_seam(scan, tmp_path):
    save_scan(scan, tmp_path / "scan")
    memory, output = share_of_the_whole(0.7, "diff-naf-plus", scan), tmp_path / "v.npy"
    words = "reconstruct", tmp_path / "scan", "-o", output, "--corrections", "none", "--memory", memory
    done = torchrun("--tee", 1, "-m", "diffnaf", *words)
    assert done.returncode == 0, done.stderr
    values, record = read(output)
    makers = [line.split("]")[0][-1] for line in done.stdout.splitlines() if "Slab" in line]
    assert sorted(makers) == sorted("01" * (len(record["slabs"]) // 2))
    whole = reconstruct(load_scan(tmp_path / "scan"), corrections=()).values
    assert decibels_below(values, whole) < 0.1
    # A seam would be a step between two slices that the whole volume does not have.
    steps = np.linalg.norm(np.diff(values - whole), axis=(0, 1))
    cuts = [number for slab in record["slabs"][1:] for number in range(slab["slices"][0] - 1, slab["slices"][0] + 4)]
    assert steps[cuts].max() < np.delete(steps, cuts).max() * 1.2
    assert [path.name for path in tmp_path.iterdir() if "v.npy" not in path.name or path.is_dir()] == ["scan"]


@pytest.mark.parametrize("method", ["fdk", "tv"])
def test_slabs_match_the_whole(method, scan):
    parts = reconstruct(scan, method, memory=share_of_the_whole(0.97, method, scan))
    assert len(parts.record["slabs"]) > 1
    assert decibels_below(parts.values, reconstruct(scan, method).values) < 0.1


def test_fdk_takes_many_views_in_turns(tmp_path):
    save_scan(scan := tall_scan(50), tmp_path / "scan")
    options = {"method": "fdk", "corrections": (), "water": 0.02}
    reconstruct_files(tmp_path / "scan", tmp_path / "v.npy", memory=0.014, report=tmp_path / "v.html", **options)
    values, record = read(tmp_path / "v.npy")
    assert record["views"] < record["views_in_all"] == len(scan)
    whole = reconstruct(load_scan(tmp_path / "scan"), "fdk", corrections=()).values
    assert decibels_below((values / 1000 + 1) * 0.02, whole) < 0.1
    assert "is too large" in (tmp_path / "v.html").read_text("utf-8")


def test_a_batch_sees_a_change_in_any_turns_views(tmp_path):
    scan, volumes = tall_scan(24), []
    for gain in 1, 1.2:
        gains = np.where(np.arange(24) == 1, gain, 1)[:, None, None]
        shutil.rmtree(tmp_path / "scan", ignore_errors=True)
        save_scan(replace(scan, line_integrals=gains * scan.line_integrals), tmp_path / "scan")
        reconstruct_files(tmp_path / "scan", tmp_path / "{name}.npy", method="fdk", corrections=(), memory=0.014)
        volumes.append(read(tmp_path / "scan.npy"))
    assert volumes[0][1]["views"] < volumes[0][1]["views_in_all"]
    assert volumes[1][0].sum() > volumes[0][0].sum()


def test_finished_slabs_are_not_made_again(scan, tmp_path, monkeypatch):
    monkeypatch.setattr("diffnaf.pipeline.checkpoints._SECONDS_BEFORE_SAVING", 0)
    options = {"method": "fdk", "memory": share_of_the_whole(0.97, "fdk", scan), "checkpoints": tmp_path}
    first = reconstruct(scan, **options)
    again = reconstruct(scan, progress=killed_in(f"Slab 1 of {len(first.record['slabs'])}: FDK"), **options)
    assert np.array_equal(first.values, again.values)


@pytest.mark.parametrize(("method", "share"), [("tv", 0.05), ("naf", 0.9)])
def test_what_no_slabs_can_hold_is_refused(method, share, scan):
    with pytest.raises(InputError, match=r"GB of memory.*`size` \d+ or less"):
        reconstruct(scan, method, memory=share_of_the_whole(share, method, scan))
