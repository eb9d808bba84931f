"""The geometry's numbers, the command that repeats a run, and the ranking of causes."""

import shlex
from pathlib import Path

import exact
import numpy as np
import pytest

import diffnaf
from diffnaf import Grid, Scan, Variant
from diffnaf.core.layouts import Turntable
from diffnaf.inverse.problem import Problem
from diffnaf.report.causes import diagnose
from diffnaf.report.command import command_for
from diffnaf.report.facts import geometry_table, views_in_words
from diffnaf.runtime.settings import Settings
from diffnaf.simulation.scanning import add_noise

TURN = np.arange(18) * 20.0


def stated(geometry):
    return [row[1] for row in geometry_table(Scan(geometry, np.zeros(geometry.shape)), geometry)[1:]]


def test_the_geometry_is_told_in_any_frame():
    common = ["120 mm", "200 mm", "28 rows x 36 columns", "2.8 mm", "vertical"]
    tipped = exact.turned(exact.turntable(TURN, offset=-3, lift=4), (30, 10, 50)).shifted((5, 6, 7))
    angles = "340 degrees from first to last, in steps of 20"
    assert stated(tipped) == [*common, "3 mm left", "4 mm down", "0 degrees", "right", angles]
    assert stated(exact.turntable(-TURN, roll=2))[5:] == ["0 mm", "0 mm", "2 degrees anticlockwise", "left", angles]


def test_a_horizontal_axis_is_told_as_its_scan_toml_states_it():
    table = Turntable(120, 200, (2, 2), TURN, axis_column=15.5, central_row=16, roll=-1.5, horizontal=True)
    told = ["horizontal", "4 mm down", "3 mm left", "1.5 degrees clockwise", "down"]
    assert stated(table.geometry((28, 36)))[4:9] == told


def test_views_count_from_1():
    assert views_in_words(range(0, 360, 18)) == "1 to 343, in steps of 18"
    assert views_in_words([0, 2, 5, 7]) == "1, 3, 6, 8"


def test_the_command_asks_for_the_same_run(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls = []
    monkeypatch.setattr(diffnaf, "reconstruct_files", lambda scans, **options: calls.append({"scans": scans} | options))
    words = ["scans/it's $1", "-o", "out/v.nii", "--views", 9, "--centre", -1.5, 0, 2, "--voxel", 0.125, "--seed", 1]
    words += ["--calibrate", "none", "--corrections", "scatter,blur", "--beam-hardening", "auto", "--fast"]
    run("reconstruct", *words, "--water", 0.02, "--prior", "good.stl", "--values", "line-integral")
    run(*shlex.split(command_for(calls[0]))[1:])
    assert calls[0] | {"progress": None} == calls[1] | {"progress": None}


def test_a_command_names_no_folder_outside_the_working_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    asked = {"scans": [tmp_path.parent / "patients" / "scan"], "output": tmp_path / "out" / "v.nii"}
    assert command_for(asked) == f"diffnaf reconstruct scan -o {Path('out', 'v.nii')}"


def test_what_no_command_can_say_is_said_in_python(monkeypatch):
    options = {"grid": Grid((4, 5, 6), (1, 1, 2)), "variant": Variant(labels="none"), "method": "diff-naf"}
    monkeypatch.setattr(diffnaf, "reconstruct_files", lambda *places, **options: (places, options))
    assert eval(command_for({"scans": ["scan"], "output": "v.nii"} | options)) == ((["scan"], "v.nii"), options)


def table(pixel=2.8, **changes):
    return Turntable(120, 200, (pixel, pixel), TURN, **changes).geometry((28, 36))


RANDOM = np.random.default_rng(0)
ARRAYS = exact.stationary().resampled((32, 55))


@pytest.mark.costly(first=0)
@pytest.mark.parametrize(
    ("said", "true", "air", "cause"),
    [
        (table(), exact.turntable(-TURN, offset=4), 0, "Both"),
        (table(), exact.turntable(TURN / 2), 0, "The angles"),
        (table(), table(horizontal=True), 0, "The axis is horizontal"),
        (table(5.6), table(), 0, "The pixel size"),
        (table(), table(), RANDOM.uniform(0, 0.3, (18, 1, 1)), "The level of air"),
        (ARRAYS, ARRAYS.with_sources_moved(RANDOM.normal(0, 3, (24, 3))), 0, "The sources"),
        (table(), table(), 0, None),
    ],
)
def test_the_true_cause_ranks_first(said, true, air, cause):
    scan = Scan(said, add_noise(exact.line_integrals(true) + air, 1e4, np.random.default_rng(0)))
    likely = diagnose(Problem(scan, Grid(24, 2.0), Settings()), scan).likely
    assert likely[0].name.startswith(cause) if cause else not likely
