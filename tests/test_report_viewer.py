"""The viewer's controls, in a browser with no network. But for one test, it has no WebGL either."""

import io
import os
import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from diffnaf import Grid
from diffnaf.report.page import DIVERGING, layer, viewer, write_page

GRID = Grid((20, 16, 12), (0.5, 0.5, 0.5), (10, -4, 2))
# The matter lies at x over 10 and y over -4, so that a slice shows which way it is drawn.
MATTER = 0.03 * (GRID.points()[:, :2] > (10, -4)).all(1).reshape(GRID.shape)
CHANGE = np.zeros(GRID.shape)
CHANGE[:5], CHANGE[-1] = -0.5, 0.2
LAYERS = {
    "Result": layer(MATTER, (0, 0.045), about="Short."),
    "tv": layer(MATTER / 2, (0, 0.045), about="Long enough to take up several lines. " * 5),
    "Difference": layer(CHANGE, (-0.01, 0.01), DIVERGING),
}
FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
expect.set_options(timeout=60_000)


def written(path, shown):
    write_page("comparison.html", path, title="", remarks=[], tables=[], figures={}, viewer=shown)
    return path


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return written(tmp_path_factory.mktemp("viewer") / "page.html", viewer(LAYERS, GRID))


@pytest.fixture(scope="module")
def launch():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Chromium is on the PATH")
    with sync_playwright() as playwright:

        @contextmanager
        def new_page(*flags):
            with playwright.chromium.launch(executable_path=program, args=[*FLAGS, *flags]) as browser:
                page, faults = browser.new_page(offline=True), []
                page.on("pageerror", lambda error: faults.append(error))
                page.on("request", lambda request: request.url.startswith("http") and faults.append(request.url))
                yield page
            assert not faults

        yield new_page


@pytest.fixture(scope="module")
def tab(launch):
    with launch("--disable-gpu", "--disable-3d-apis") as page:
        yield page


@pytest.fixture
def page(tab, path):
    tab.set_viewport_size({"width": 1200, "height": 600})
    tab.emulate_media(media="screen")
    tab.goto(path.as_uri())
    expect(tab.locator("#rendering")).to_contain_text("no WebGL")
    return tab


def picture(page, name="#across-z"):
    return np.asarray(Image.open(io.BytesIO(page.locator(name).screenshot())).convert("RGB")).astype(int)


def slice_box(page):
    """Left, top, right and bottom of the slice across z on its canvas, by the rows and columns that are mostly dark."""
    dark = picture(page).max(2) < 200
    rows, columns = (np.flatnonzero(dark.mean(axis) > 0.4) for axis in (1, 0))
    return columns[0], rows[0], columns[-1], rows[-1]


def point(box, right, up):
    """At these shares of the slice."""
    return {"x": int(box[0] + right * (box[2] - box[0])), "y": int(box[3] - up * (box[3] - box[1]))}


def colour(page, at):
    return picture(page)[at["y"], at["x"]].tolist()


def place(page):
    return [float(page.get_by_label(f"{axis} in mm").input_value()) for axis in "xyz"]


def test_the_cursor_follows_clicks_keys_and_fields(page):
    box = slice_box(page)
    page.locator("#across-z").click(position=point(box, 15.5 / 20, 12.5 / 16))
    assert place(page) == [12.75, -1.75, 2.25]
    expect(page.locator("#value-0")).to_have_text("0.03 /mm")
    for key in "ArrowLeft", "ArrowLeft", "ArrowUp", "PageDown":
        page.keyboard.press(key)
    assert place(page) == [11.75, -1.25, 1.75]
    for typed, reached in ("7.1", 7.25), ("-99", 5.25):
        page.get_by_label("x in mm").fill(typed)
        page.keyboard.press("Enter")
        assert place(page)[0] == reached
    page.keyboard.press("ArrowUp")
    expect(page.locator("#place")).to_have_text("5.75, -1.25, 1.75 mm")
    expect(page.locator("#value-0")).to_have_text("0 /mm")


def test_the_crosshair_shows_wherever_it_is(page):
    page.locator("#across-z").focus()
    for _ in range(3):
        page.keyboard.press("ArrowLeft")
        page.keyboard.press("ArrowDown")
        orange = (picture(page) @ [1, 0, -1]) > 100
        assert min(orange.mean(0).max(), orange.mean(1).max()) > 0.5
    page.get_by_label("Crosshair").uncheck()
    assert (picture(page) @ [1, 0, -1] > 100).mean() < 0.002


def test_the_window_has_fine_steps_is_shared_and_resets(page):
    matter = point(slice_box(page), 0.8, 0.8)
    assert colour(page, matter) == pytest.approx([170] * 3, abs=1)
    for name, first in ("level", 0.0225), ("window", 0.045):
        page.locator(f"#{name}").press("ArrowRight")
        assert first < float(page.locator(f"#{name}-value").text_content().removesuffix(" /mm")) < 1.1 * first
    page.locator("#window").press("Home")
    assert colour(page, matter) == [255] * 3
    page.get_by_label("tv").check()
    assert colour(page, matter) == [0] * 3
    page.get_by_role("button", name="Reset").click()
    assert colour(page, matter) == pytest.approx([85] * 3, abs=1)


def test_a_difference_is_white_at_0_and_keeps_values_past_its_window(page):
    box = slice_box(page)
    page.get_by_label("Difference").check()
    less, none, more = (colour(page, point(box, right, 0.8)) for right in (0.1, 0.4, 0.975))
    assert min(none) > 240
    assert min(less[2] - less[0], more[0] - more[2]) > 60
    page.locator("#across-z").click(position=point(box, 0.1, 0.8))
    expect(page.locator("#value-2")).to_have_text("\N{MINUS SIGN}0.5 /mm")
    expect(page.locator("#high")).to_have_text("≥ 0.01 /mm")
    expect(page.locator("#range")).to_contain_text("to 0.2 /mm. Those past the window")


def test_a_layer_chosen_while_the_page_loads_is_shown(page, path, tmp_path):
    matter = point(slice_box(page), 0.8, 0.8)
    # This runs before the viewer's own script, which waits for the whole page.
    early = "<script>document.querySelectorAll('[name=layer]')[1].click()</script></body>"
    (tmp_path / "early.html").write_text(path.read_text("utf-8").replace("</body>", early), "utf-8")
    page.goto((tmp_path / "early.html").as_uri())
    expect(page.locator(".about .shown")).to_contain_text("tv.")
    assert colour(page, matter) == pytest.approx([85] * 3, abs=1)


def test_the_ruler_measures_at_any_zoom(page):
    box, canvas = slice_box(page), page.locator("#across-z")
    page.get_by_label("Ruler").check()
    for zoom, length in ("0", 5), ("1", 2.5):
        page.locator("#zoom").fill(zoom)
        canvas.drag_to(canvas, source_position=point(box, 0.2, 0.25), target_position=point(box, 0.5, 0.75))
        assert float(page.locator("#length").text_content().removesuffix(" mm")) == pytest.approx(length, rel=0.02)


def test_the_wheel_steps_on_a_slice_and_scrolls_beside_it(page):
    canvas = page.locator("#across-z")
    page.evaluate("document.body.style.height = '3000px'")
    canvas.hover(position=point(slice_box(page), 0.5, 0.5))
    page.mouse.wheel(0, 100)
    expect(page.get_by_label("z in mm")).to_have_value("1.75")
    assert page.evaluate("scrollY") == 0
    canvas.hover(position={"x": 10, "y": 100})
    page.mouse.wheel(0, 1500)
    expect(canvas).not_to_be_in_viewport()
    assert place(page)[2] == 1.75


def test_a_narrow_window_cuts_nothing_off_and_holds_still(page):
    page.set_viewport_size({"width": 340, "height": 600})
    measure = "[...document.querySelectorAll('canvas, table, footer')].map(e => e.getBoundingClientRect().y + scrollY)"
    too_wide = "[...document.querySelectorAll('html, td, p, label')].filter(e => e.scrollWidth > e.clientWidth).length"
    before = page.evaluate(measure)
    for name in "tv", "Difference", "Ruler":
        page.get_by_label(name).check()
        assert page.evaluate(measure) == before
        assert page.evaluate(too_wide) == 0


def test_the_slices_are_printed(page):
    page.emulate_media(media="print")
    expect(page.locator("#controls")).to_be_hidden()
    sizes = re.findall(rb"/Subtype /Image\s+/Width (\d+)", page.pdf())
    assert sum(int(width) > 300 for width in sizes) >= 3
    assert (np.abs(picture(page) - 170).max(2) <= 1).mean() > 0.05


def test_a_series_plays(page, tmp_path):
    film = viewer({"Result": layer(MATTER[..., None] * [1, 2, 3], (0, 0.1))}, GRID) | {"frames": [1, 3, 5]}
    page.goto(written(tmp_path / "film.html", film).as_uri())
    expect(page.locator("#value-0")).to_have_text("0.03 /mm")
    page.get_by_label("Frame").fill("2")
    expect(page.locator("#value-0")).to_have_text("0.09 /mm")
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#frame-value")).to_have_text(re.compile("1|3"))


def test_with_webgl_there_is_a_rendering(launch, path):
    with launch("--use-angle=swiftshader", "--enable-unsafe-swiftshader") as page:
        page.goto(path.as_uri())
        expect(page.locator("#rendering")).to_have_text("Result in 3D")
        assert 0.03 < (picture(page, "#rendering")[30:] > 40).mean() < 0.6
