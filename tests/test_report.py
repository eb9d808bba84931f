import re
import shlex

import exact
import numpy as np
import pytest
from pages import cells, text_of

import diffnaf
from diffnaf import GeometryError, Grid, Scan, reconstruct, reconstruct_series, save_scan, source_arrays
from diffnaf.report.page import layer, viewer, write_page
from diffnaf.simulation.scanning import add_noise

TURN = np.arange(18) * 20.0
GEOMETRY = exact.turntable(TURN)
MOVED = [(mu, np.add(centre, (2, 0, 2)), *rest) for mu, centre, *rest in exact.ELLIPSOIDS]
NAME = "<img src=x onerror=alert(1)> & 'co'"


def noisy(line_integrals):
    return Scan(GEOMETRY, add_noise(line_integrals, 1e4, np.random.default_rng(0)))


def verdict(path):
    return text_of(path, "verdict")


@pytest.fixture(scope="module")
def right(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "page.html"
    return reconstruct(noisy(exact.line_integrals(GEOMETRY)).noting(NAME), report=path), path


def test_a_right_scan_is_good_and_the_report_changes_nothing(right):
    assert "Good:" in verdict(right[1])
    assert np.array_equal(right[0].values, reconstruct(noisy(exact.line_integrals(GEOMETRY))).values)


def test_a_right_scan_s_page_explains_itself(right):
    volume, path = right
    assert "tv (total variation" in verdict(path)
    assert "Most likely" not in verdict(path)
    assert NAME in text_of(path, "notes")
    assert "<img src=x" not in path.read_text("utf-8")
    assert text_of(path, "views") == "18 views were used: the scan's images 1 to 18. Nothing was calibrated."
    assert text_of(path, "repeat") == "diffnaf.reconstruct(scan, report='page.html')"
    assert dict(cells(path, "settings"))["Method"] == volume.record["method"]
    assert not re.search(r"_|None|False|True|not set", text_of(path, "settings"))


def test_the_next_command_mends_a_bad_scan(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_scan(noisy(exact.line_integrals(exact.turntable(TURN, offset=2.5))), "my scan")
    run("reconstruct", "my scan", "-o", "v.nii", "--method", "tv", "--fast", "--force", "--report", "page.html")
    said = verdict(page := tmp_path / "page.html")
    assert "Bad:" in said
    assert "disagree on where" in said
    assert "Most likely cause: the centre of rotation" in said
    assert "tv" not in said.partition("What to do next")[0]
    assert [row[0] for row in cells(page, "errors")].count("tv") == len(cells(page, "errors")) - 2

    program, *words = shlex.split(text_of(page, "next"))
    assert (program, run(*words)[0]) == ("diffnaf", 0)
    assert "--force" not in words
    assert "Good:" in verdict(page)
    exact.assert_right(diffnaf.load_volume("v.nii"))
    stated, used = next(row[1:] for row in cells(page, "geometry") if row[0].startswith("Centre of rotation"))
    assert (stated, float(used.removesuffix(" mm right"))) == ("0 mm", pytest.approx(2.5, abs=0.2))


@pytest.mark.costly(first=0)
@pytest.mark.parametrize(
    ("images", "finding", "cause"),
    [
        (exact.line_integrals(exact.turntable(TURN, roll=8)), "disagree on where", "the centre of rotation or"),
        (exact.line_integrals(exact.turntable(-TURN)), "rotation direction reversed", "the rotation direction"),
        (
            np.concatenate([exact.line_integrals(GEOMETRY[:9]), exact.line_integrals(GEOMETRY[9:], MOVED)]),
            "disagree on where",
            "the object moved",
        ),
    ],
    ids=["roll", "sense", "motion"],
)
def test_a_wrong_geometry_or_motion_is_bad(images, finding, cause, tmp_path):
    reconstruct(noisy(images), "tv", force=True, report=tmp_path / "page.html")
    assert "Bad:" in verdict(tmp_path / "page.html")
    assert finding in verdict(tmp_path / "page.html")
    assert f"Most likely cause: {cause}" in verdict(tmp_path / "page.html")


def test_a_stationary_scan_gets_its_report(tmp_path):
    geometry = exact.turntable(TURN[::2])
    # The one view that is withheld has a smaller magnification than the rest.
    geometry = geometry.with_sources_moved(geometry.source * (np.arange(9) == 3)[:, None])
    reconstruct(exact.scan(geometry), "tv", size=16, fast=True, report=tmp_path / "page.html")
    assert "Good:" in verdict(tmp_path / "page.html")
    assert ["Sources", "9", "same"] in cells(tmp_path / "page.html", "geometry")


def test_a_truncated_series_is_doubtful(tmp_path):
    frames = [exact.scan(exact.turntable(TURN[::2], shape=(12, 14)))] * 2
    reconstruct_series(frames, tmp_path / "film.npy", method="fdk", size=8, report=tmp_path / "film.html")
    assert "wider than the views" in verdict(tmp_path / "film.html")
    assert text_of(tmp_path / "film.html", "repeat").startswith("diffnaf.reconstruct_series(frames, 'film.npy'")


ARRAYS = source_arrays(
    [0, 60, 120],
    sources=(2, 3),
    source_spacing=(24, 40),
    source_to_axis=120,
    source_to_detector=200,
    pixel=2.8,
    detector_shape=(34, 54),
)


@pytest.mark.costly
@pytest.mark.parametrize(
    "travel", [(3.5, 0, 0), (0, 0, 1.2), (0, 0, 0)], ids=["along a belt", "a little upward", "none"]
)
def test_motion_that_calibration_takes_up_is_a_finding(travel, tmp_path):
    true = ARRAYS.shifted(np.outer(np.linspace(0.5, -0.5, 18), travel))
    if not any(travel):
        true = true.with_sources_moved(np.random.default_rng(0).normal(0, 0.3, (18, 3)))
    scan = Scan(ARRAYS, add_noise(exact.line_integrals(true), 1e5, np.random.default_rng(0)), unknowns=["sources"])
    notes = " ".join(reconstruct(scan, "tv", size=24, report=tmp_path / "page.html").record["notes"])
    assert ("Good:" in verdict(tmp_path / "page.html")) == (not any(travel))
    if any(travel):
        said = float(re.search(r"moved steadily, by about ([\d.]+) mm", notes)[1])
        assert said == pytest.approx(np.linalg.norm(travel), rel=0.35)


def test_a_refused_scan_still_gets_its_report(tmp_path):
    with pytest.raises(GeometryError):
        reconstruct(
            noisy(np.random.default_rng(0).permutation(exact.line_integrals(GEOMETRY))), report=tmp_path / "p.html"
        )
    assert "No object could have given these views" in verdict(tmp_path / "p.html")
    assert "no volume was written" in verdict(tmp_path / "p.html")
    assert "Most likely cause: the images are out of order" in verdict(tmp_path / "p.html")


@pytest.mark.costly
@pytest.mark.parametrize(
    ("angles", "method", "cause"),
    [(TURN / 4, "sart", "from every ray"), (TURN, "fdk", "Prefer tv"), (TURN[:12:3], "tv", "too few views")],
)
def test_weak_evidence_is_doubtful(angles, method, cause, tmp_path):
    reconstruct(exact.scan(exact.turntable(angles)), method, report=tmp_path / "page.html")
    assert "Doubtful:" in verdict(tmp_path / "page.html")
    assert cause in verdict(tmp_path / "page.html")


@pytest.mark.costly(first=0)
def test_each_scan_of_a_batch_has_its_report(run, write_folder, tmp_path):
    command = "reconstruct", write_folder(), "--method", "fdk", "--size", 16, "-o", tmp_path / "{name}.npy", "--report"
    assert "{name} in --report" in run(*command, tmp_path / "one.html")[0]
    assert run(*command, tmp_path / "{name}.html")[0] == 0
    assert "Skipped" in run(*command, tmp_path / "{name}.html")[1]
    assert "Skipped" not in run(*command, tmp_path / "{name}-2.html")[1]


def test_a_page_of_noise_stays_small(tmp_path):
    grid = Grid(274)  # just within twice the largest volume that is shown whole
    noise = np.random.default_rng(0).random((137,) * 3, np.float32).repeat(2, 0).repeat(2, 1).repeat(2, 2)
    layers = {str(n): layer(noise, (0, 0.5), "gray" if n < 2 else "viridis") for n in range(5)}
    shown = viewer(layers, grid)
    write_page("comparison.html", tmp_path / "p.html", title="", remarks=[], tables=[], figures={}, viewer=shown)
    assert shown["factor"] == 2
    assert (tmp_path / "p.html").stat().st_size < 28e6
