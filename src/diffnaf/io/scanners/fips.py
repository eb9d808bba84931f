"""The scan parameters of the Finnish Inverse Problems Society's open data."""

from pathlib import Path

import numpy as np

from diffnaf.core.layouts import PARALLEL, Turntable
from diffnaf.io.description import Description, ScannerImages, turntable_scan
from diffnaf.io.text import Entries, mm_per


def read_fips(path: Path, text: str) -> Description:
    entries = Entries(path, text)
    is_parallel = "parallel" in entries.text("GeometryType", default="").lower()
    mm = mm_per(entries.text("DistanceUnit"))
    degrees = entries.number("AngleFirst") + entries.number("AngleInterval") * np.arange(entries.count("NumberImages"))
    table = Turntable(
        PARALLEL if is_parallel else mm * entries.number("DistanceSourceOrigin"),
        PARALLEL if is_parallel else mm * entries.number("DistanceSourceDetector"),
        (mm_per(entries.text("PixelSizeUnit")) * entries.number("PixelSize"),) * 2,
        -degrees,
    )
    assumed = [
        "The file gives no axis offset and no rotation direction.",
        "PixelSize is the pitch of the stored images.",
    ]
    files = ScannerImages(path.parent, entries.text("ProjectName", default=""), (len(degrees), len(degrees) + 1))
    return turntable_scan("FIPS", entries, table, files, {"sense", "offset", "roll"}, assumed)
