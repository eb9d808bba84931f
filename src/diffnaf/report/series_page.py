"""The report on a series, which plays it."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from diffnaf.calibration.mismatch import CAUSES, SUSPECT
from diffnaf.core.arrays import every_nth, volume_means
from diffnaf.core.geometry import Geometry
from diffnaf.pipeline.series import Series
from diffnaf.report.page import coarser, layer, picture, viewer, write_page
from diffnaf.report.pictures import layout_picture
from diffnaf.report.verdict import HEADLINES, Finding, Grade, on_blind_spots
from diffnaf.report.volume_page import white_of

log = logging.getLogger(__name__)

_MOST_FRAMES_SHOWN = 48
_FRAMES_PER_SET = 3  # a frame takes two bytes for each voxel, and the layers of one volume six


def write_series_report(series: Series, path: Path) -> None:
    step = every_nth(len(series), _MOST_FRAMES_SHOWN).step
    shown = range(0, len(series), step)
    sides, coarse = coarser(series.grid, max(len(shown) / _FRAMES_PER_SET, 1))
    film = np.stack([volume_means(volume.values, sides) for volume in islice(series, 0, None, step)], -1)
    records = [volume.record for volume in series]
    middle = records[len(records) // 2]
    geometry = Geometry(**middle["geometry"])
    findings = sorted([*_findings(records), *on_blind_spots(geometry, series.grid)], key=lambda each: -each.grade)
    player = viewer({"Result": layer(film, (0, white_of(film)), about="Attenuation in 1/mm.")}, coarse)
    write_page(
        "series.html",
        path,
        title=path.stem,
        grade=findings[0].grade.name.lower(),
        headline=HEADLINES[findings[0].grade],
        findings=findings,
        viewer=player | {"factor": int(sides.max()), "frames": [number + 1 for number in shown]},
        frames=[["Frame", "Time, s", "Views", "Also from frames", "Error over that alone"], *_rows(records)],
        layout=picture(layout_picture(geometry, series.grid)),
        notes=middle["notes"],
        facts={"Method": middle["method"], "Grid": series.grid, "diffnaf": middle["diffnaf"]},
    )
    log.info("%s Wrote %s", HEADLINES[findings[0].grade], path)


def _findings(records: Sequence[dict[str, Any]]) -> Iterator[Finding]:
    for doubt in dict.fromkeys(doubt for record in records for doubt in record["doubts"]):
        yield Finding(Grade.DOUBTFUL, doubt)
    if bad := [str(number) for number, record in enumerate(records, 1) if record["unexplained"] > SUSPECT]:
        text = f"No object could have given the views of frames {', '.join(bad)}. Likely causes: {CAUSES}."
        yield Finding(Grade.BAD, text)
    else:
        yield Finding(Grade.GOOD, "In each frame, one object can explain the views.")
    if helped := sum(bool(record["pooled_frames"]) for record in records):
        text = f"{helped} of the {len(records)} frames use others' views, and predict withheld ones as well or better."
        yield Finding(Grade.GOOD, text)
    if helped < len(records):
        text = f"{len(records) - helped} frames are from their own views alone. A report on one alone tests it further."
        yield Finding(Grade.DOUBTFUL, text)


def _rows(records: Sequence[dict[str, Any]]) -> Iterator[list[object]]:
    for number, record in enumerate(records, 1):
        time, ratio = record["time"], record["pooled_error_ratio"]
        others = ", ".join(str(other + 1) for other in record["pooled_frames"]) or "none"
        yield [number, "" if time is None else f"{time:.6g}", record["views"], others, f"{ratio:.2f}" if ratio else ""]
