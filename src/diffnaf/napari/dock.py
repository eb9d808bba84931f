"""The panel that takes a scan from its folder to a volume."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QApplication,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QPlainTextEdit,
    QProgressBar,
    QPushButton,
    QWidget,
)

import diffnaf
from diffnaf import Geometry, Grid, InputError, Scan, Volume
from diffnaf.napari.background import Background, Intermediates
from diffnaf.napari.form import Form, Text
from diffnaf.napari.layers import SCAN_PATH, layout_layers, slice_layers, views_layer, volume_layer
from diffnaf.napari.region import RegionTool
from diffnaf.napari.request import Request
from diffnaf.napari.scenes import Scenes

_SWEEP, _UNFINISHED = "Sweep", "Unfinished"


@dataclass(frozen=True)
class _Opened:
    """`choices` are the path, the number of views and what the images hold. `grid` is the default volume's."""

    choices: tuple[Path, Any, Any]
    frames: list[Scan]
    grid: Grid


def _read(choices: tuple[Path, Any, Any]) -> _Opened:
    path, views, values = choices
    volume = diffnaf.inspect(path, values=values).get("volume")
    frames = diffnaf.sample_scan(path, views, values=values)
    if volume is None:
        raise InputError(f"{path} has no default volume. Run diffnaf inspect on it to see why.")
    return _Opened(choices, frames, Grid(volume["shape"], volume["voxel_mm"], volume["centre_mm"]))


class Dock(QWidget):
    def __init__(self, napari_viewer: "napari.viewer.Viewer") -> None:
        super().__init__()
        self.form, self.background = Form(), Background()
        self.buttons: dict[str, QPushButton] = {}
        self.status, self.notes, self.bar = QLabel(), QPlainTextEdit(), QProgressBar()
        self._viewer, self._scenes = napari_viewer, Scenes(napari_viewer)
        self._region = RegionTool(napari_viewer, self.form.set_region)
        self._opened: _Opened | None = None
        self._sweep: Any = None
        self._lay_out()
        self._enable()

        self.form.scan.returnPressed.connect(self.buttons["Open"].click)
        self.background.noted.connect(self.notes.appendPlainText)
        self.background.progressed.connect(self._show_progress)
        self.background.ended.connect(self._end)
        self.destroyed.connect(self.background.abandon)
        napari_viewer.dims.events.point.connect(self._follow_sweep)
        napari_viewer.layers.events.inserted.connect(self._adopt_dropped_scan)
        napari_viewer.layers.events.removed.connect(self._follow_sweep)
        self._adopt_dropped_scan()

    def _lay_out(self) -> None:
        form, rows, button = self.form, QFormLayout(self), self._button

        def field(widget: Any, *beside: QWidget) -> None:
            rows.addRow(widget.label, _side_by_side(widget, *beside))

        field(form.scan, button("Browse", self._browse))
        field(form.values)
        field(form.views, button("Open", self._open))
        rows.addRow(
            _side_by_side(
                button("Views", partial(self._when_open, self._show_views)),
                button("Layout", partial(self._when_open, self._show_layout)),
                button("Slices", self._preview),
            )
        )
        field(form.height)
        rows.addRow(
            _side_by_side(
                button("Sweep the centre", partial(self._preview, True)),
                button("Finer", self._sweep_finer),
                button("Copy line", lambda: self._copy(self._sweep.captions[self._picked()])),
            )
        )
        field(form.centre, button("Draw", partial(self._when_open, self._draw_region)))
        field(form.extent, button("Clear", partial(form.set_region, None)))
        field(form.method, form.fast)
        field(form.size, form.series)
        field(form.calibrate)
        field(form.output, button("Choose", partial(self._choose, form.output, "NIfTI (*.nii.gz *.nii)")))
        field(form.report, button("Choose", partial(self._choose, form.report, "HTML (*.html)")))
        rows.addRow(
            _side_by_side(
                button("Reconstruct", self._reconstruct),
                button("Cancel", self._cancel),
                button("Copy command", lambda: self._copy(form.request().command())),
            )
        )
        self.status.setTextFormat(Qt.TextFormat.PlainText)
        self.status.setWordWrap(True)
        self.notes.setReadOnly(True)
        self.bar.setTextVisible(False)
        for widget in self.bar, self.status, self.notes:
            rows.addRow(widget)

    def _button(self, label: str, action: Callable[[], None]) -> QPushButton:
        def act() -> None:
            try:
                action()
            except InputError as error:
                self._end(f"Error: {error}")

        button = self.buttons[label] = QPushButton(label)
        button.clicked.connect(act)
        return button

    def _enable(self, can_cancel: bool = False) -> None:
        for label in "Browse", "Open", "Views", "Layout", "Slices", "Sweep the centre", "Draw", "Reconstruct":
            self.buttons[label].setEnabled(not self.background.is_busy)
        self.buttons["Cancel"].setEnabled(can_cancel)
        self._follow_sweep()

    def _start(self, what: str, work: Callable[[], Any], then: Callable[[Any], None], can_cancel: bool = False) -> None:
        self.notes.clear()
        self.background.start(work, then)
        self._enable(can_cancel)
        self._show_progress(what, 0, 0)

    def _show_progress(self, stage: str, done: int, total: int) -> None:
        self.status.setText(stage)
        self.bar.setRange(0, total)
        self.bar.setValue(done)

    def _end(self, fault: str) -> None:
        if not self.background.is_busy:
            self.bar.setRange(0, 1)
            self.bar.reset()
            self._enable()
        if fault:
            self.notes.appendPlainText(fault)
            self.status.setText(fault)

    def _copy(self, text: str) -> None:
        QApplication.clipboard().setText(text)
        self.notes.appendPlainText(f"Copied: {text}")

    def _choose(self, field: Text, kind: str) -> None:
        field.setText(QFileDialog.getSaveFileName(self, field.label, field.text(), kind)[0] or field.text())

    def _browse(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "A scan's folder", self.form.scan.text()):
            self.form.scan.setText(folder)
            self._open()

    def _adopt_dropped_scan(self) -> None:
        if paths := [layer.metadata[SCAN_PATH] for layer in self._viewer.layers if SCAN_PATH in layer.metadata]:
            self.form.scan.setText(paths[-1])

    def _open(self) -> None:
        self._opened = None
        self._when_open(self._show_views)

    def _when_open(self, then: Callable[[_Opened], None]) -> None:
        def keep(opened: _Opened) -> None:
            self._opened = opened
            self.notes.setPlainText("\n".join(opened.frames[0].notes))  # without those of `inspect`, which repeat them
            self.form.series.setChecked(len(opened.frames) > 1)
            then(opened)

        choices = self.form.scan_path(), self.form.views.numbers(1, int), self.form.values.value()
        if self._opened and self._opened.choices == choices:
            then(self._opened)
        else:
            self._start("Reading", partial(_read, choices), keep)

    def _show_views(self, opened: _Opened) -> None:
        self._scenes.show([views_layer(opened.frames, opened.choices[0])], up=False)
        rows, columns = opened.frames[0].geometry.detector_shape
        frames = f" in {len(opened.frames)} frames" * (len(opened.frames) > 1)
        self.status.setText(f"{sum(map(len, opened.frames))} views{frames}, shown in {rows} x {columns} pixels.")

    def _show_layout(self, opened: _Opened) -> None:
        vectors = np.concatenate([scan.geometry.vectors for scan in opened.frames])
        geometry = Geometry(vectors, opened.frames[0].geometry.detector_shape)
        self._scenes.show(layout_layers(geometry, opened.grid), in_3d=True)
        self.status.setText(f"The default volume has {opened.grid}.")

    def _preview(self, sweep: bool | tuple[float, float] = False, then: Callable[[], None] = lambda: None) -> None:
        def show(look: diffnaf.Preview) -> None:
            self._show_preview(look)
            then()

        form = self.form
        options = {"sweep": sweep, "height": form.height.numbers(1), "values": form.values.value()}
        self._start("Previewing", partial(diffnaf.preview, form.scan_path(), **options), show)

    def _show_preview(self, look: diffnaf.Preview) -> None:
        self._sweep = look.sweep
        if look.sweep:
            self._scenes.show([volume_layer(look.sweep.slices, _SWEEP, "centre")], across=look.sweep.axis)
            self.notes.appendPlainText(look.sweep.advice)
            self._follow_sweep()
        else:
            self._scenes.show(slice_layers(look.slices))
            self.status.setText(f"{look.title}.")

    def _picked(self) -> int:
        return int(np.clip(round(self._viewer.dims.point[-4]), 0, len(self._sweep.offsets) - 1))

    def _follow_sweep(self) -> None:
        is_shown = bool(self._scenes.named(_SWEEP)) and not self.background.is_busy
        for label in "Finer", "Copy line":
            self.buttons[label].setEnabled(is_shown)
        if is_shown:
            self.status.setText(self._sweep.captions[self._picked()])

    def _sweep_finer(self) -> None:
        offsets = self._sweep.offsets
        picked, reach = offsets[self._picked()], 1.4 * (offsets[1] - offsets[0])
        self._preview((picked - reach, picked + reach))

    def _draw_region(self, opened: _Opened) -> None:
        def draw() -> None:
            self._region.start(opened.grid)
            self.status.setText("Drag a rectangle. For the third side, roll the axes and drag another.")

        if self._scenes.shows_the_object():
            draw()
        else:
            self._preview(then=draw)

    def _reconstruct(self) -> None:
        request, background = self.form.request(), self.background
        self._scenes.clear()
        observer = Intermediates(partial(background.post, self._show_unfinished))
        work = partial(request.run, progress=background.progress, observer=observer)
        self._start("Reading", work, partial(self._show_volume, request), can_cancel=True)

    def _cancel(self) -> None:
        self.background.cancel()
        self.status.setText("Cancelling")

    def _show_unfinished(self, volume: Volume) -> None:
        self._scenes.update(volume_layer([volume], _UNFINISHED))

    def _show_volume(self, request: Request, frames: list[Volume]) -> None:
        values, options, kind = volume_layer(frames, request.scan.name)
        self._scenes.show([(values, options | {"metadata": {"command": request.command()}}, kind)], keep=True)
        self.status.setText(f"Done: {frames[0].grid}.")


def _side_by_side(*widgets: QWidget) -> QHBoxLayout:
    row = QHBoxLayout()
    for widget in widgets:
        row.addWidget(widget)
    return row
