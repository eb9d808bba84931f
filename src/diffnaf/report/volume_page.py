"""The report on one volume."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from diffnaf.core.arrays import every_nth
from diffnaf.core.deviations import Deviation
from diffnaf.core.errors import InputError
from diffnaf.core.field_of_view import view_shares
from diffnaf.pipeline.reconstruction import Reconstruction
from diffnaf.report.causes import diagnose
from diffnaf.report.command import Asked
from diffnaf.report.evidence import Evidence, Withheld, gather
from diffnaf.report.facts import views_in_words
from diffnaf.report.page import DIVERGING, layer, picture, viewer
from diffnaf.report.verdict import is_plain_tv, judge
from diffnaf.report.verdict_page import write_verdict_page
from diffnaf.runtime.devices import explaining_memory_errors
from diffnaf.runtime.progress import quiet

log = logging.getLogger(__name__)

_MOST_VIEWS_SHOWN = 4
_VIEW_PIXELS = 320
_COVERAGE_SIZE = 32
_INSTABILITY = (
    "How much the volume changes when every seventh view is left out. It is no error bar: on simulated scans it ranks "
    "the true local error with a correlation of 0.5 to 0.8, and is 2 to 3 times too small."
)


def check_report_name(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report is a web page. End the name of {path} in .html.")


@explaining_memory_errors()
def write_report(done: Reconstruction, path: Path, asked: Asked) -> None:
    done = done.for_report()
    volume, record, diagnosis = done.volume, done.volume.record, None
    is_refused = record["settings"]["force"] and not asked.get("force")  # the quick look at such a scan is forced
    log.info("Gathering the evidence for the report.")
    with quiet():
        evidence = gather(done)
    findings = judge(evidence, done, is_refused)
    if any(finding.has_cause for finding in findings):
        log.info("The views disagree. Testing the likely causes.")
        with quiet():  # the run has tested the angles, and wrong ones have left a doubt
            diagnosis = diagnose(done.problem, done.given, test_angles=bool(done.calibration.doubts))
    times = done.times | {"This report": done.settings.budget.elapsed() - sum(done.times.values())}
    is_tv = is_plain_tv(evidence, done)
    write_verdict_page(
        "volume.html",
        path,
        findings,
        diagnosis,
        asked,
        done.given,
        done.problem.scan.geometry,
        volume.grid,
        record | {"settings": record["settings"] | {"force": asked.get("force")}},
        viewer=viewer(_layers(done, evidence, is_tv), volume.grid),
        deviations=_deviations(record["prior"]["deviations"]) if done.result.prior else None,
        withheld=evidence.withheld,
        withheld_numbers=evidence.withheld and views_in_words(evidence.withheld.numbers),
        method=record["method"],
        is_tv=is_tv,
        tuned=done.result.tv is not None,
        views=evidence.withheld and _views(evidence.withheld),
        times=[(name, f"{seconds:.1f} s") for name, seconds in times.items()],
    )


def white_of(values: np.ndarray) -> float:
    """The top of a window that a few dense specks do not set."""
    return float(np.percentile(values[values >= 0.1 * np.percentile(values, 99.9)], 99)) or 1.0


def _deviations(found: list[Deviation]) -> list[list[str]]:
    return [
        [
            "Missing" if each["contrast"] < 0 else "Extra",
            ", ".join(f"{round(at, 2) + 0:.4g}" for at in each["centre_mm"]),
            " x ".join(f"{side:.3g}" for side in each["extent_mm"]),
            f"{each['volume_mm3']:.3g}",
            f"{100 * abs(each['contrast']):.0f} %",
        ]
        for each in found
    ]


def _layers(done: Reconstruction, evidence: Evidence, is_tv: bool) -> dict[str, dict[str, Any]]:
    volume, scan = done.volume, done.problem.scan
    white, coarse = white_of(volume.values), volume.grid.with_size(_COVERAGE_SIZE)
    nearest = np.ix_(*(np.arange(n) * m // n for n, m in zip(volume.grid.shape, coarse.shape, strict=True)))
    plain = "by total variation (tv), a plain fit that favours even regions and has learned nothing"
    about = f"Attenuation, {plain}." if is_tv else f"Attenuation, by {volume.record['method']}."
    layers = {"Result": layer(volume.values, (0, white), about=about)}
    if not is_tv:
        layers["tv"] = layer(evidence.plain, (0, white), about=f"The same views {plain}.")
        about = "The result less tv: red where the method added matter, and blue where it took some away. "
        about += "Be wary of a feature that is here and not in tv."
        layers["Difference"] = layer(volume.values - evidence.plain, (-white / 5, white / 5), DIVERGING, about)
    if done.result.prior:
        about = "The result less the prior: blue where matter is missing, and red where there is more."
        layers["Deviation"] = layer(done.difference().values, (-white / 2, white / 2), DIVERGING, about)
    if evidence.instability is not None:
        layers["Instability"] = layer(
            evidence.instability, (0, white_of(evidence.instability)), "inferno", _INSTABILITY
        )
    shares = view_shares(scan.geometry, coarse).astype(np.float32)[nearest]
    about = "The share of the views that see each place."
    return layers | {"Coverage": layer(100 * shares, (0, 100), "viridis", about, "%")}


def _views(withheld: Withheld) -> list[list[Any]]:
    """For a few: the view's number from 1, and pictures of it, its prediction and their difference."""
    white, reach = float(withheld.measured.max()) or 1.0, 4 * withheld.error or 1.0

    def grey(image: np.ndarray) -> str:
        shown = Image.fromarray((255 * image.clip(0, 1)).astype(np.uint8))
        shown.thumbnail((_VIEW_PIXELS, _VIEW_PIXELS))
        return picture(shown)

    some = every_nth(len(withheld.numbers), _MOST_VIEWS_SHOWN)
    return [
        [number + 1, grey(measured / white), grey(predicted / white), grey(0.5 + (measured - predicted) / (2 * reach))]
        for number, measured, predicted in zip(
            withheld.numbers[some], withheld.measured[some], withheld.predicted[some], strict=True
        )
    ]
