"""What the reports on a volume and on a series share: the verdict, what to do next, and the run's facts."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from diffnaf.calibration.mismatch import SUSPECT
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.scan import Scan
from diffnaf.report.causes import Diagnosis
from diffnaf.report.command import Asked, command_for, inspection_for
from diffnaf.report.facts import geometry_table, in_words, settings_rows, views_in_words
from diffnaf.report.page import picture, write_page
from diffnaf.report.pictures import layout_picture
from diffnaf.report.verdict import HEADLINES, Finding

log = logging.getLogger(__name__)

_NO_BETTER = 0.95


def write_verdict_page(
    template: str,
    path: Path,
    findings: Sequence[Finding],
    diagnosis: Diagnosis | None,
    asked: Asked,
    given: Scan,
    geometry: Geometry,
    grid: Grid,
    record: Mapping[str, Any],
    **content: Any,
) -> None:
    """`given` is the scan before calibration, and `geometry` the one after."""
    findings, asked = sorted(findings, key=lambda finding: -finding.grade), {**asked, "report": path}
    grade, advice = findings[0].grade, diagnosis and _advice(diagnosis, asked, given)
    write_page(
        template,
        path,
        title=path.stem,
        grade=grade.name.lower(),
        headline=HEADLINES[grade],
        findings=findings,
        advice=advice,
        geometry=geometry_table(given, geometry),
        layout=picture(layout_picture(geometry, grid)),
        views_used=f"{record['views']} views were used: the scan's images {views_in_words(record['view_numbers'])}",
        calibrated=in_words(given.unknowns),
        notes=record["notes"],
        command=command_for(asked),
        settings=list(settings_rows(record, grid)),
        **content,
    )
    log.info("%s Wrote %s", HEADLINES[grade], path)


def _advice(diagnosis: Diagnosis, asked: Asked, given: Scan) -> dict[str, Any]:
    ratings = ["Most likely", *["Possible"] * len(diagnosis.likely)][: len(diagnosis.likely)]
    ratings += ["Unlikely"] * len(diagnosis.unlikely)
    table = [
        [cause.name, f"{100 * cause.misfit:.0f} %" if cause.misfit < _NO_BETTER else "no better", rating]
        for cause, rating in zip(diagnosis.likely + diagnosis.unlikely, ratings, strict=True)
    ]
    advice: dict[str, Any] = {"table": [["Cause", "Misfit left", "Rating"], *table], "cause": None}
    if not diagnosis.likely:
        return advice | {"command": inspection_for(asked)}
    cause, again = diagnosis.likely[0], {**asked, "force": False}
    calibrates = bool(cause.unknowns - given.unknowns)
    return advice | {
        "cause": cause.name,
        "cure": None if calibrates else cause.cure,
        "is_all": (diagnosis.unexplained or 0) <= SUSPECT,
        "command": command_for(again | {"calibrate": given.unknowns | cause.unknowns} if calibrates else again),
    }
