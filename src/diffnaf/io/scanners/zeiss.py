"""Zeiss Xradia's .txrm. The format is not published, so this follows CIL's and mbirjax's readers."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats
from diffnaf.core.layouts import PARALLEL, Turntable
from diffnaf.io.description import NO_PIXEL_SIZE, Description, refuse_unless, with_direction_assumed, with_wobble
from diffnaf.io.files import naming, reading
from diffnaf.io.images import ImageFiles
from diffnaf.io.txrm import FLATS, TXRM, Txrm
from diffnaf.preparation.radiographs import Radiographs

_MM_PER_MICROMETRE = 1e-3
_SAME_DISTANCE = 1e-3


def zeiss_files(paths: list[Path]) -> list[Path]:
    """The scanner saves the views that measure its drift beside the scan."""
    files = [path for path in paths if path.suffix.lower() in TXRM]
    return [path for path in files if not path.stem.lower().endswith("_drift")] or files


def read_zeiss(path: Path) -> Description:
    with reading(path), naming(path), ExitStack() as closing:
        file, views = Txrm(path, closing), ImageFiles([path])
        radiographs = Radiographs(views, ImageFiles([path], FLATS) if file.streams(FLATS) else None)
        count, rows, columns = views.shape

        def for_each_view(name: str, required: bool = True) -> Floats:
            numbers = file.numbers(name).astype(float)[:count]
            if (required or len(numbers)) and (len(numbers) < count or not np.isfinite(numbers).all()):
                raise InputError(f"It has {count} images, but {name} has no number for some. Restore the file.")
            return numbers if len(numbers) else np.zeros(count)

        at_axis = _MM_PER_MICROMETRE * float(next(iter(file.numbers("ImageInfo/PixelSize")), 0))
        assumed = [] if at_axis > 0 else [NO_PIXEL_SIZE]
        to_axis = to_detector = PARALLEL
        pixel = at_axis if at_axis > 0 else 1.0
        if file.numbers("ImageInfo/XrayGeometry", dtype="<i4")[:1].tolist() != [0]:
            before, behind = (np.abs(for_each_view(f"ImageInfo/{end}toRADistance")) for end in "SD")
            refuse_unless(np.ptp(before) + np.ptp(behind) <= _SAME_DISTANCE * before[0], "distances that change")
            to_axis, to_detector = before[0], before[0] + behind[0]
            pixel *= to_detector / (to_axis or np.inf)
        centre_shift = float(next(iter(file.numbers("AutoRecon/CenterShift", "ReconSettings/CenterShift")), 0))
        degrees = for_each_view("ImageInfo/Angles")
        shifts = np.stack([for_each_view(f"Alignment/{axis}-Shifts", required=False) for axis in "YX"], 1)
        stated = int(file.first("ImageInfo/NoOfImages", dtype="<u4"))

        table = Turntable(to_axis, to_detector, (pixel, pixel), degrees, axis_column=(columns - 1) / 2 - centre_shift)
    steady = table.geometry((rows, columns))
    geometry = steady.with_panels_moved((shifts[:, None] @ steady.vectors[:, [3, 2]])[:, 0])
    assumed.append(
        "The rotation direction and the sign of CenterShift follow other readers, and are only a start. The first row "
        "is taken as the top; if it is not, the volume is a mirror image."
    )
    if shifts.any():
        assumed.append(
            f"Each view is placed by the file's alignment shift, of up to {np.abs(shifts).max():.3g} pixels."
        )
    if stated > count:
        assumed.append(f"The file holds {count} of the {stated} views that it states.")
    facts = table.facts((rows, columns)) | {"entries": {"PixelSize (mm)": at_axis, "CenterShift": centre_shift}}
    unknowns = with_wobble(["sense", "offset", "roll"])
    return with_direction_assumed(
        Description("Zeiss", path, lambda: radiographs, lambda _: geometry, facts, unknowns, tuple(assumed))
    )
