"""What a scan's files say, before any pixel is read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.layouts import Turntable
from diffnaf.core.scan import Unknown
from diffnaf.io.images import ImageFiles
from diffnaf.io.series import numbered_images, reference_images
from diffnaf.io.text import Entries
from diffnaf.preparation.radiographs import Radiographs, Stack


@dataclass(frozen=True)
class Description:
    """`find` looks for the images, and `place` gives their geometry, which may have fewer views than they.

    `facts` are what the file alone tells, under the names that `inspect` prints. `unknowns` are left to calibration.
    """

    format: str
    path: Path
    find: Callable[[], Radiographs]
    place: Callable[[Stack], Geometry]
    facts: dict[str, Any] = field(default_factory=dict)
    unknowns: frozenset[Unknown] = frozenset()
    assumed: tuple[str, ...] = ()
    grid: Grid | None = None


def with_references(
    images: ImageFiles, folder: Path, flat: str | None = None, dark: str | None = None, **more: Any
) -> Radiographs:
    """Images with the flats, darks and masks that lie in a folder. `flat` and `dark` are a scanner's names for them."""
    flats, darks = reference_images(folder, "flat", flat), reference_images(folder, "dark", dark)
    masks = reference_images(folder, "mask")
    return Radiographs(images, flats, darks, masks, prepared=images.are_prepared(), **more)


def turntable_scan(
    name: str,
    entries: Entries,
    table: Turntable,
    shape: tuple[int, int] | None,
    unknowns: set[Unknown],
    assumed: list[str],
    prefix: str = "",
    **detector: Any,
) -> Description:
    """A laboratory scanner's scan. Its images may be one more than its angles, where the last closes the turn."""
    folder, views = entries.path.parent, len(table.degrees)

    def find() -> Radiographs:
        return with_references(numbered_images(folder, (views, views + 1), prefix), folder, **detector)

    def place(images: Stack) -> Geometry:
        rows, columns = images.shape[1:]
        if shape not in (None, (rows, columns)):
            raise InputError(
                f"It describes images of shape {shape}, but they are {(rows, columns)}. If they were binned or "
                "cropped, describe them in a scan.toml."
            )
        return table.geometry((rows, columns))

    facts = table.facts(shape) | {"air": detector.get("air"), "entries": entries.used}
    return Description(name, entries.path, find, place, facts, frozenset(unknowns), tuple(assumed))


def refuse_unless(supported: bool, what: str) -> None:
    if not supported:
        raise InputError(f"It declares {what}, which this reader does not support. Describe the scan in a scan.toml.")


def refuse_unless_flat_cone(parallel: bool = False, curved: bool = False) -> None:
    if parallel or curved:
        raise InputError(
            f"It declares a {'parallel beam' if parallel else 'curved detector'}. Only cone beams on flat panels can "
            "be reconstructed."
        )
