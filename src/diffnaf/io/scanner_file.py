"""Write the file of a calibrated scanner. Later scans name it as their `scanner`."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from diffnaf.core.scan import Known
from diffnaf.io.files import replacing
from diffnaf.io.scan_keys import CALIBRATED_VERSION, Calibrated

_HEADING = "A calibrated scanner, from diffnaf calibrate. Its tables are in mm."
_DIGITS = 10


def save_scanner(
    path: Path, calibrated: Calibrated, known: Known, wobbles: bool, base: Path | None, notes: Iterable[str]
) -> None:
    """`base` is the file that describes the scanner otherwise, as by its flats. The notes become comments."""
    keys = {
        "format_version": CALIBRATED_VERSION,
        "scanner": base and _seen_from(path.parent, base),
        "calibrate": ["wobble"] * wobbles,
        **{name: f"{mm:.4g} mm" for name in ("blur", "focal_spot") if (mm := getattr(known, name)) is not None},
        "source_scales": known.source_scales,
    }
    lines = [*(f"# {note}" for note in (_HEADING, *notes)), *_assignments(keys)]
    lines += ["", "[calibrated]", *_assignments(dict(calibrated)), ""]
    with replacing(path) as draft:
        draft.write_text("\n".join(lines), "utf-8")


def _seen_from(folder: Path, path: Path) -> str:
    folder, path = folder.resolve(), path.resolve()
    return Path(os.path.relpath(path, folder) if folder.drive == path.drive else path).as_posix()


def _assignments(keys: dict[str, Any]) -> list[str]:
    return [f"{key} = {_written(value)}" for key, value in keys.items() if value is not None]


def _written(value: Any) -> str:
    """A table has a line for each row."""
    if np.ndim(value) > 1:
        return "\n".join(["[", *(f"  {_written(row)}," for row in value), "]"])
    is_real = np.asarray(value).dtype == float
    return json.dumps((np.round(value, _DIGITS) + 0).tolist() if is_real else value, ensure_ascii=False)
