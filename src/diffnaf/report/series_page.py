"""The report on a series, which plays it."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from diffnaf.calibration.mismatch import SUSPECT
from diffnaf.core.arrays import every_nth, volume_means
from diffnaf.core.geometry import Geometry
from diffnaf.core.scan import Scan
from diffnaf.pipeline.series import Series
from diffnaf.report.causes import Diagnosis, diagnose
from diffnaf.report.command import Asked
from diffnaf.report.page import coarser, layer, viewer
from diffnaf.report.verdict import Finding, Grade, on_coverage
from diffnaf.report.verdict_page import write_verdict_page
from diffnaf.report.volume_page import white_of
from diffnaf.runtime.progress import quiet

_MOST_FRAMES_SHOWN = 48
_FRAMES_PER_SET = 3  # a frame takes two bytes for each voxel, and the layers of one volume six


def write_series_report(series: Series, path: Path, asked: Asked) -> None:
    step = every_nth(len(series), _MOST_FRAMES_SHOWN).step
    shown = range(0, len(series), step)
    sides, coarse = coarser(series.grid, max(len(shown) / _FRAMES_PER_SET, 1))
    film = np.stack([volume_means(volume.values, sides) for volume in islice(series, 0, None, step)], -1)
    records = [volume.record for volume in series]
    middle, worst = len(records) // 2, int(np.argmax([record["unexplained"] for record in records]))
    with quiet():
        given = series.given(middle).scan
        geometry = _geometry(records[middle], given)
        findings = [*_findings(records), *on_coverage(given.placed(geometry), series.grid)]
        diagnosis = _diagnosis(series, worst, records[worst]) if any(each.has_cause for each in findings) else None
    player = viewer({"Result": layer(film, (0, white_of(film)), about="Attenuation.")}, coarse)
    write_verdict_page(
        "series.html",
        path,
        findings,
        diagnosis,
        {**asked, "series": True},
        given,
        geometry,
        series.grid,
        records[middle],
        viewer=player | {"factor": int(sides.max()), "frames": [number + 1 for number in shown]},
        frames=[["Frame", "Time, s", "Views", "Also from frames", "Error over that alone"], *_rows(records)],
        middle=middle + 1,
        times=[],
    )


def _geometry(record: dict[str, Any], given: Scan) -> Geometry:
    return type(given.geometry)(**record["geometry"])


def _diagnosis(series: Series, number: int, record: dict[str, Any]) -> Diagnosis:
    problem = series.given(number)
    return diagnose(problem.with_scan(problem.scan.placed(_geometry(record, problem.scan))), problem.scan)


def _findings(records: Sequence[dict[str, Any]]) -> Iterator[Finding]:
    for doubt in dict.fromkeys(doubt for record in records for doubt in record["doubts"]):
        yield Finding(Grade.DOUBTFUL, doubt)
    if bad := [str(number) for number, record in enumerate(records, 1) if record["unexplained"] > SUSPECT]:
        text = f"No object could have given the views of frames {', '.join(bad)}."
        yield Finding(Grade.BAD, text, has_cause=True)
    else:
        yield Finding(Grade.GOOD, "In each frame, one object can explain the views.")
    if helped := sum(bool(record["pooled_frames"]) for record in records):
        text = f"{helped} of the {len(records)} frames use others' views, and predict withheld ones as well or better."
        yield Finding(Grade.GOOD, text)
    if followed := sum(record["followed_error_ratio"] is not None for record in records):
        text = f"{followed} frames go on from the one before, which predicts their views. Small changes may lag."
        yield Finding(Grade.DOUBTFUL, text + " A run without `fast` tests each frame on withheld views.")
    if alone := len(records) - helped - followed:
        text = f"{alone} frames are from their own views alone. A report on one alone tests it further."
        yield Finding(Grade.DOUBTFUL, text)


def _rows(records: Sequence[dict[str, Any]]) -> Iterator[list[object]]:
    for number, record in enumerate(records, 1):
        time, ratio = record["time"], record["pooled_error_ratio"]
        others = ", ".join(str(other + 1) for other in record["pooled_frames"]) or "none"
        others = "the one before" if record["followed_error_ratio"] is not None else others
        yield [number, "" if time is None else f"{time:.6g}", record["views"], others, f"{ratio:.2f}" if ratio else ""]
