"""What is kept of each run, so that a study resumes."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from diffnaf.io.files import replacing

_FORMAT_VERSION = 1
_STILL_IMPROVING_DB = 0.2


@dataclass(frozen=True)
class Record:
    """`curve` is [seconds, PSNR], and `rounds` the PSNR after each stage of a field's fit.

    `view_errors` are the RMS errors of each round's new views, before and after DRPR. `slices` and `view_images` are
    for the figures: the result and its error; the first new view, and its two errors.
    """

    psnr: float
    ssim: float | None
    data_range: float
    withheld_rmse: float | None
    seconds: float
    peak_gb: float
    curve: list[tuple[float, float]]
    rounds: list[float]
    view_errors: list[tuple[float, float]]
    slices: list[list[list[float]]]
    view_images: list[list[list[float]]]

    @property
    def still_improving(self) -> bool:
        """Whether the last third of a field's time gained more than 0.2 dB."""
        if len(self.curve) < 4 or not self.rounds:
            return False
        times, scores = np.transpose(self.curve)
        return bool(scores[-1] - np.interp(times[-1] * 2 / 3, times, scores) > _STILL_IMPROVING_DB)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def save_record(record: Record, path: Path) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps({"format_version": _FORMAT_VERSION, "record": asdict(record)}))


def load_record(path: Path) -> Record | None:
    """None if it is absent or damaged."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return Record(**json.loads(path.read_bytes())["record"])
    return None
