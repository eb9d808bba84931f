"""The dock's fields, and what they ask for. An empty one leaves the choice to diffnaf."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QCheckBox, QComboBox, QLineEdit

from diffnaf import Grid, InputError
from diffnaf.napari.request import Request


class Text(QLineEdit):
    def __init__(self, label: str, default: str) -> None:
        super().__init__()
        self.label = label
        self.setPlaceholderText(default)

    def path(self) -> Path | None:
        return Path(self.text().strip()).expanduser().absolute() if self.text().strip() else None

    def numbers(self, count: int, kind: Callable[[str], Any] = float) -> Any:
        """One number, a tuple of several, or None."""
        try:
            numbers = tuple(map(kind, self.text().split()))
        except ValueError:
            numbers = None
        if numbers is None or len(numbers) not in (0, count):
            wanted = "a whole number" if kind is int else "a number" if count == 1 else f"{count} numbers"
            raise InputError(f"{self.label} must be {wanted}, or empty, not '{self.text()}'.")
        return numbers[0] if len(numbers) == 1 else numbers or None


class Choice(QComboBox):
    def __init__(self, label: str, choices: dict[str, Any]) -> None:
        super().__init__()
        self.label, self._choices = label, choices
        self.addItems(list(choices))

    def value(self) -> Any:
        return self._choices[self.currentText()]


class Form:
    def __init__(self) -> None:
        self.scan = Text("Scan", "A folder or settings file")
        held = {"Intensity": "intensity", "Transmission": "transmission", "Line integrals": "line-integral"}
        self.values = Choice("Images hold", {"Tell from the data": None} | held)
        self.views = Text("Views", "All")
        self.height = Text("Height (mm)", "The middle")
        self.method = Choice("Method", {"diff-naf-plus": None, "tv": "tv", "sart": "sart", "fdk": "fdk"})
        self.size = Text("Size (voxels)", "Up to 128")
        self.centre = Text("Centre (mm)", "x y z")
        self.extent = Text("Extent (mm)", "x y z")
        axis = frozenset(["sense", "offset", "roll"])
        unknowns = {"What the files leave open": None, "The axis": axis, "The sources": frozenset(["sources"])}
        self.calibrate = Choice("Calibrate", unknowns | {"Nothing": frozenset()})
        self.fast, self.series = QCheckBox("Fast"), QCheckBox("Series")
        self.output = Text("Save as", "Not saved")
        self.report = Text("Report", "None")

    def scan_path(self) -> Path:
        if (path := self.scan.path()) is None:
            raise InputError("Choose a scan's folder first.")
        return path

    def request(self) -> Request:
        options = {
            "views": self.views.numbers(1, int),
            "values": self.values.value(),
            "method": self.method.value(),
            "size": self.size.numbers(1, int),
            "centre": self.centre.numbers(3),
            "extent": self.extent.numbers(3),
            "fast": self.fast.isChecked() or None,
            "calibrate": self.calibrate.value(),
            "report": self.report.path(),
        }
        given = {name: value for name, value in options.items() if value is not None}
        return Request(self.scan_path(), self.output.path(), self.series.isChecked(), given)

    def set_region(self, box: Grid | None) -> None:
        for field, numbers in (self.centre, box and box.centre), (self.extent, box and box.voxel):
            field.setText(" ".join(f"{round(number, 6) + 0.0:.4g}" for number in numbers or ()))
