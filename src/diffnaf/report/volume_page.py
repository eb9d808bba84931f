"""The report on one volume."""

import logging
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from diffnaf.core.arrays import every_nth
from diffnaf.core.deviations import Deviation
from diffnaf.core.errors import InputError
from diffnaf.core.field_of_view import view_shares
from diffnaf.pipeline.reconstruction import Reconstruction
from diffnaf.report.evidence import Evidence, Withheld, gather
from diffnaf.report.page import layer, picture, viewer, write_page
from diffnaf.report.pictures import layout_picture
from diffnaf.report.verdict import HEADLINES, judge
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
def write_report(done: Reconstruction, path: Path) -> None:
    log.info("Gathering the evidence for the report.")
    with quiet():
        evidence = gather(done)
    volume, scan, findings = done.volume, done.problem.scan, judge(evidence, done)
    times = done.times | {"Evidence": done.settings.budget.elapsed() - sum(done.times.values())}
    record = volume.record
    facts = {
        "Method": record["method"],
        "Views": record["views"],
        "Grid": volume.grid,
        "Centre, mm": _rounded(volume.grid.centre),
    }
    facts |= {"Weights": " ".join((record["weights"] or {"": "none"}).values())}
    if record["tv_weight"]:
        facts["TV weight"] = f"{record['tv_weight']:.3g} of the typical attenuation"
    if record["kept_share"] is not None:
        facts["Kept of the refiner's change"] = f"{record['kept_share']:.0%}"
    choices = record["settings"] | {
        name: ", ".join(record["settings"][name]) or "none" for name in ("calibrate", "corrections")
    }
    choices |= {name: value for name, value in choices.pop("variant").items() if name in done.method.options}
    facts |= {name: value for name, value in choices.items() if value is not None}
    facts |= {name: version(name) for name in ("diffnaf", "torch", "numba", "numpy")}
    write_page(
        "volume.html",
        path,
        title=path.stem,
        grade=findings[0].grade.name.lower(),
        headline=HEADLINES[findings[0].grade],
        findings=findings,
        viewer=viewer(_layers(done, evidence), volume.grid),
        deviations=_deviations(record["prior"]["deviations"]) if done.result.prior else None,
        withheld=evidence.withheld,
        tuned=done.result.tv is not None,
        views=evidence.withheld and _views(evidence.withheld),
        layout=picture(layout_picture(scan.geometry, volume.grid)),
        notes=record["notes"],
        facts=facts | {name: f"{seconds:.1f} s" for name, seconds in times.items()},
    )
    log.info("%s Wrote %s", HEADLINES[findings[0].grade], path)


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


def _layers(done: Reconstruction, evidence: Evidence) -> dict[str, dict[str, Any]]:
    volume, scan = done.volume, done.problem.scan
    white, coarse = white_of(volume.values), volume.grid.with_size(_COVERAGE_SIZE)
    nearest = np.ix_(*(np.arange(n) * m // n for n, m in zip(volume.grid.shape, coarse.shape, strict=True)))
    layers = {
        "Result": layer(volume.values, (0, white), about="Attenuation in 1/mm."),
        "tv": layer(evidence.plain, (0, white), about="The same views by total variation, with nothing learned."),
        "Difference": layer(
            volume.values - evidence.plain,
            (-white / 5, white / 5),
            "blue2red",
            "The result less tv: what the method added. Be wary of a feature that is here and not in tv.",
        ),
    }
    if done.result.prior:
        about = "The result less the prior: blue where matter is missing, and red where there is more."
        layers["Deviation"] = layer(done.difference().values, (-white / 2, white / 2), "blue2red", about)
    if evidence.instability is not None:
        layers["Instability"] = layer(
            evidence.instability, (0, white_of(evidence.instability)), "inferno", _INSTABILITY
        )
    shares = view_shares(scan.geometry, coarse).astype(np.float32)[nearest]
    return layers | {"Coverage": layer(shares, (0, 1), "viridis", "The share of the views that see each place.")}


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


def _rounded(point: tuple[float, ...]) -> str:
    return ", ".join(f"{round(value, 4) + 0:g}" for value in point)
