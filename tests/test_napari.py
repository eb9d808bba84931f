"""These need no screen or OpenGL: the dock drives napari's model of a viewer, on Qt's offscreen platform."""

import os
import shlex
import time

import exact
import numpy as np
import pytest
from test_preview import turntable_folder

import diffnaf
from diffnaf.napari.reader import reader_for
from diffnaf.napari.request import Request

QUICK = {"method": "sart", "size": 16, "calibrate": frozenset()}


@pytest.fixture(scope="module")
def application():
    pytest.importorskip("napari")
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    # Without its system libraries, Qt is there but cannot load.
    widgets = pytest.importorskip("qtpy.QtWidgets", exc_type=ImportError)
    return widgets.QApplication.instance() or widgets.QApplication([])


@pytest.fixture
def viewer(application):
    from napari.components import ViewerModel

    return ViewerModel()


@pytest.fixture
def dock(viewer, tmp_path):
    from qtpy.QtCore import QCoreApplication, QEvent

    from diffnaf.napari.dock import Dock

    dock = Dock(viewer)
    dock.form.scan.setText(str(turntable_folder(tmp_path / "my scan", 0)))
    dock.form.method.setCurrentText("sart")
    dock.form.calibrate.setCurrentText("Nothing")
    dock.form.size.setText("24")
    dock.form.views.setText("12")
    yield dock
    # Left to the garbage collector, it might be destroyed by a later test's background thread.
    dock.deleteLater()
    dock.background.deleteLater()
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


@pytest.fixture
def press(application, dock):
    def press(*labels):
        for label in labels:
            assert dock.buttons[label].isEnabled()
            dock.buttons[label].click()
        while dock.background.is_busy:
            time.sleep(0.02)
            application.processEvents()
        return dock.status.text()

    return press


def assert_shows_phantom(layer):
    """By napari's own map from indices to the world."""
    corner, *steps = (layer.data_to_world(index)[::-1] for index in np.vstack([np.zeros(3), np.eye(3)[::-1]]))
    affine = np.eye(4)
    affine[:3] = np.column_stack([*(np.array(steps) - corner), corner])
    exact.assert_shows_phantom(layer.data.T, affine, 0.1)


def test_the_command_gives_the_same_volume(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    region = {"centre": (-2.5, 1.0, 0.0), "extent": (50.0, 50.0, 40.0), "views": 9, "fast": True}
    request = Request(turntable_folder(tmp_path / "my scan", 0), options=QUICK | region)
    assert run(*shlex.split(request.command())[1:])[0] == 0
    (volume,), expected = request.run(), diffnaf.load_volume("volume.nii.gz")
    assert volume.grid == expected.grid
    assert np.array_equal(volume, expected)


def test_napari_finds_the_plug_in(viewer):
    from npe2 import PluginManifest

    PluginManifest.from_distribution("diffnaf").validate_imports()


def test_a_dropped_folder_fills_in_the_dock(viewer, dock, tmp_path):
    from napari.layers import Layer

    folder = str(turntable_folder(tmp_path / "other", 0))
    viewer.add_layer(Layer.create(*reader_for(folder)(folder)[0]))
    assert dock.form.scan.text() == folder


def test_views_and_layout(viewer, press):
    assert press("Open") == "12 views, shown in 28 x 45 pixels."
    geometry = exact.turntable(np.arange(12) * 30, (28, 45))
    assert viewer.layers["Views"].data[:, 0] == pytest.approx(exact.line_integrals(geometry), abs=1e-5)
    press("Layout")
    assert viewer.layers["Sources"].data[:, ::-1] == pytest.approx(geometry.source)
    assert (viewer.dims.ndisplay, "Views" in viewer.layers) == (3, False)


def test_the_slider_picks_the_line_to_copy(application, viewer, press):
    assert press("Sweep the centre") == 'axis_offset = "0 mm"'
    viewer.dims.set_point(0, 10)
    assert press("Finer") == 'axis_offset = "3 mm"'
    viewer.dims.set_point(0, 8)
    press("Copy line")
    assert application.clipboard().text() == 'axis_offset = "3.2 mm"'


def test_two_rectangles_make_a_region(viewer, dock, press):
    press("Draw")
    assert "Slice across z" in viewer.layers
    region = viewer.layers["Region"]
    for corners in [(0, 4, -9), (0, 4, 15), (0, 8, 15), (0, 8, -9)], [(1, 0, 3), (1, 0, 13), (7, 0, 13), (7, 0, 3)]:
        region.add([region.world_to_data(corner) for corner in corners], shape_type="polygon")
    options = dock.form.request().options
    assert [*options["centre"], *options["extent"]] == pytest.approx([8, 6, 4, 10, 4, 6])


def test_a_volume_arrives_in_millimetres_after_its_intermediates(viewer, press):
    inserted = []
    viewer.layers.events.inserted.connect(lambda event: inserted.append(event.value))
    assert press("Reconstruct").startswith("Done")
    assert [layer.name for layer in inserted] == ["Unfinished", "my scan"]
    assert list(viewer.layers) == inserted[1:]
    for layer in inserted:
        assert_shows_phantom(layer)
        assert {str(unit) for unit in layer.units} == {"millimeter"}


def test_a_series_gets_an_axis_of_frames(viewer, dock, press, tmp_path):
    geometry = exact.full_turn(10, pixel=4, detector_shape=(20, 26))
    denser = [(2 * attenuation, *rest) for attenuation, *rest in exact.ELLIPSOIDS]
    diffnaf.save_scan([exact.scan(geometry), exact.scan(geometry, denser)], tmp_path / "film")
    dock.form.scan.setText(str(tmp_path / "film"))
    dock.form.views.clear()
    dock.form.size.setText("12")
    assert press("Open").startswith("20 views in 2 frames")
    press("Reconstruct")
    first, second = (film := viewer.layers["film"]).data
    assert second.sum() / first.sum() == pytest.approx(2, rel=0.05)
    assert film.axis_labels == ("frame", "z", "y", "x")
    assert "--series" in film.metadata["command"]


def test_cancel_leaves_no_volume(viewer, dock, press, tmp_path):
    dock.form.output.setText(str(tmp_path / "volume.nii"))
    assert press("Reconstruct", "Cancel") == "Cancelled."
    assert not len(viewer.layers)
    assert not (tmp_path / "volume.nii").exists()
    assert dock.buttons["Reconstruct"].isEnabled()


@pytest.mark.parametrize(
    ("field", "text", "message"),
    [
        ("scan", "", "Choose a scan's folder"),
        ("scan", "nowhere", "There is no scan at"),
        ("views", "many", "Views must be a whole number"),
        ("views", "99", "Cannot take 99 views"),
        ("centre", "1 2", "must be 3 numbers"),
        ("output", "volume.png", "in .nii.gz or .nii"),
    ],
)
def test_bad_fields_are_explained(dock, press, field, text, message):
    getattr(dock.form, field).setText(text)
    assert message in press("Reconstruct")
