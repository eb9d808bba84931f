"""What a scan's files say, before any pixel is read."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.layouts import Turntable
from diffnaf.core.scan import Correction, Known, Unknown
from diffnaf.core.timing import Timing
from diffnaf.io.images import ImageFiles
from diffnaf.io.numbering import Expected
from diffnaf.io.references import with_references
from diffnaf.io.series import numbered_images
from diffnaf.io.text import Entries
from diffnaf.preparation.radiographs import Radiographs, Stack

NO_PIXEL_SIZE = (
    "The file states no pixel size with a unit, so it is taken as 1 mm: lengths count pixels, and attenuation is per "
    "pixel. To state it, describe the scan in a scan.toml."
)


@dataclass(frozen=True)
class Description:
    """`find` looks for the images. `place` gives the geometry for a stack with none missing, and may have fewer views.

    `facts` are what the file alone tells, under the names that `inspect` prints. `unknowns` are left to calibration.
    With `fills_a_turn`, `place` spreads any number of images evenly over one turn. `corrections` replace the usual.
    `timing` is given the number of views. `degrees` are the angles of a file that a scan.toml may name as its images.
    """

    format: str
    path: Path
    find: Callable[[], Radiographs]
    place: Callable[[Stack], Geometry]
    facts: dict[str, Any] = field(default_factory=dict)
    unknowns: frozenset[Unknown] = frozenset()
    assumed: tuple[str, ...] = ()
    grid: Grid | None = None
    fills_a_turn: bool = False
    corrections: Collection[Correction] | None = None
    known: Known = field(default_factory=Known)
    timing: Callable[[int], Timing] = lambda views: Timing()
    degrees: Floats | None = None


@dataclass(frozen=True)
class ScannerImages:
    """Where a laboratory scanner keeps its views, and what it says of them. `detector` is for `with_references`."""

    folder: Path
    prefix: str
    counts: tuple[int, ...]
    shape: tuple[int, int] | None = None
    detector: dict[str, Any] = field(default_factory=dict)
    from_one: bool = True

    def views(self) -> ImageFiles:
        return numbered_images(self.folder, Expected(self.counts, from_one=self.from_one), self.prefix)

    def shape_of(self, images: Stack) -> tuple[int, int]:
        rows, columns = images.shape[1:]
        if self.shape not in (None, (rows, columns)):
            raise InputError(
                f"It describes images of shape {self.shape}, but they are {(rows, columns)}. If they were binned or "
                "cropped, describe them in a scan.toml."
            )
        return rows, columns


def with_wobble(unknowns: Collection[Unknown]) -> frozenset[Unknown]:
    """Where the axis has not been measured, nor has its run-out."""
    return frozenset([*unknowns, "wobble"] if "offset" in unknowns else unknowns)


def turntable_scan(
    name: str,
    entries: Entries,
    table: Turntable,
    files: ScannerImages,
    unknowns: set[Unknown],
    assumed: list[str],
    degrees: Callable[[int], Floats] | None = None,
) -> Description:
    """A laboratory scanner's scan. `degrees` gives the angles of so many images, where they depend on their number."""

    def find() -> Radiographs:
        return with_references(files.views(), files.folder, **files.detector)

    def place(images: Stack) -> Geometry:
        return replace(table, degrees=degrees(len(images)) if degrees else table.degrees).geometry(
            files.shape_of(images)
        )

    facts = table.facts(files.shape) | {"air": files.detector.get("air"), "entries": entries.used}
    return with_direction_assumed(
        Description(name, entries.path, find, place, facts, with_wobble(unknowns), tuple(assumed))
    )


def with_direction_assumed(described: Description) -> Description:
    """In a parallel beam, the other rotation direction explains the views exactly as well, so it is not calibrated."""
    if described.facts.get("beam") != "parallel" or "sense" not in described.unknowns:
        return described
    note = (
        "A parallel beam cannot show the rotation direction, so it stays as assumed. If that is wrong, the volume is a "
        "mirror image."
    )
    return replace(described, unknowns=described.unknowns - {"sense"}, assumed=(*described.assumed, note))


def refuse_unless(supported: bool, what: str) -> None:
    if not supported:
        raise InputError(f"It declares {what}, which this reader does not support. Describe the scan in a scan.toml.")


def refuse_if_curved(is_curved: bool) -> None:
    if is_curved:
        raise InputError("It declares a curved detector. Only flat panels can be reconstructed.")
