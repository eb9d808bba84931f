import html
import re
import shutil

import exact
import numpy as np
import pytest

from diffnaf import GeometryError, Grid, Scan, reconstruct, source_arrays
from diffnaf.report.page import layer, viewer, write_page
from diffnaf.simulation.scanning import add_noise

TURN = np.arange(18) * 20.0
GEOMETRY = exact.turntable(TURN)
MOVED = [(mu, np.add(centre, (2, 0, 2)), *rest) for mu, centre, *rest in exact.ELLIPSOIDS]
NAME = "<img src=x onerror=alert(1)> & 'co'"


def noisy(line_integrals):
    return Scan(GEOMETRY, add_noise(line_integrals, 1e4, np.random.default_rng(0)))


def verdict(path):
    return html.unescape(re.search(r'id="verdict">(.*?)</section>', path.read_text("utf-8"), re.DOTALL)[1])


@pytest.fixture(scope="module")
def right(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "page.html"
    return reconstruct(noisy(exact.line_integrals(GEOMETRY)).noting(NAME), report=path), path


def test_a_right_scan_is_good_and_the_report_changes_nothing(right):
    assert "Good:" in verdict(right[1])
    assert np.array_equal(right[0].values, reconstruct(noisy(exact.line_integrals(GEOMETRY))).values)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (exact.line_integrals(exact.turntable(TURN, offset=2.5)), "disagree on where"),
        (exact.line_integrals(exact.turntable(TURN, roll=8)), "disagree on where"),
        (exact.line_integrals(exact.turntable(-TURN)), "rotation direction reversed"),
        (np.concatenate([exact.line_integrals(GEOMETRY[:9]), exact.line_integrals(GEOMETRY[9:], MOVED)]), "It moved"),
    ],
    ids=["offset", "roll", "sense", "motion"],
)
def test_a_wrong_geometry_or_motion_is_bad(images, cause, tmp_path):
    reconstruct(noisy(images), "tv", force=True, report=tmp_path / "page.html")
    assert "Bad:" in verdict(tmp_path / "page.html")
    assert cause in verdict(tmp_path / "page.html")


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


def test_the_page_works_offline_in_a_browser(right):
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chromium is on the PATH")
    from playwright.sync_api import expect, sync_playwright

    (volume, path), faults = right, []
    with sync_playwright() as playwright:
        flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-quic"]
        page = playwright.chromium.launch(executable_path=program, args=flags).new_page(offline=True)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("request", lambda request: request.url.startswith("http") and faults.append(request.url))
        page.goto(path.as_uri())
        readout, canvas = page.locator("#readout"), page.locator("#canvas")
        expect(readout).to_contain_text("Result", timeout=60_000)
        expect(page.get_by_text(NAME)).to_be_visible()
        expect(page.locator("#scale")).to_have_text("10 mm")

        box, before = canvas.bounding_box(), readout.text_content()
        canvas.click(position={"x": 0.41 * box["width"], "y": 0.66 * box["height"]})
        expect(readout).not_to_have_text(before)
        *place, value = map(float, re.findall(r"-?\d[\d.e-]*", readout.text_content())[:4])
        index = np.round(np.linalg.solve(volume.grid.affine, [*place, 1])[:3]).astype(int)
        assert value == pytest.approx(volume.values[tuple(index)], abs=1e-4)

        pictures = [canvas.screenshot()]
        page.get_by_label("Level").fill("0.04")
        pictures.append(canvas.screenshot())
        page.get_by_label("Difference").check()
        pictures.append(canvas.screenshot())
        assert len(set(pictures)) == 3
        page.get_by_label("tv").check()
        expect(page.get_by_label("Level")).to_have_value("0.04")
    assert not faults
