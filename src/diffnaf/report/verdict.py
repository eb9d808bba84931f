"""The evidence in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from diffnaf.calibration.mismatch import SUSPECT
from diffnaf.core.field_of_view import worst_tilt
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import upright
from diffnaf.core.scan import Scan
from diffnaf.inverse.truncation import is_truncated
from diffnaf.methods.result import PlacedPrior
from diffnaf.pipeline.reconstruction import Reconstruction
from diffnaf.report.evidence import Evidence

_SOMEWHAT_BETTER, _CLEARLY_BETTER = 0.95, 0.9  # right scans, measured ones too, come to 0.98 or more
_NOTABLE_SHIFT, _HARMFUL_SHIFT = 0.15, 0.3  # in voxels
_WORSE_THAN_TV = 1.1
_BLIND_DEGREES = 20
_DEEP_SHADOW = 0.5
_TV = "tv (total variation, a plain fit with nothing learned)"


class Grade(IntEnum):
    GOOD = 0
    DOUBTFUL = 1
    BAD = 2


HEADLINES = {
    Grade.GOOD: "Good: these tests found nothing against this volume.",
    Grade.DOUBTFUL: "Doubtful: use this volume with care.",
    Grade.BAD: "Bad: do not trust this volume.",
}


@dataclass(frozen=True)
class Finding:
    """It says only what was tested. With `has_cause`, the views disagree, and it is worth testing why."""

    grade: Grade
    text: str
    has_cause: bool = False


def judge(evidence: Evidence, done: Reconstruction, is_refused: bool) -> list[Finding]:
    refusal = "The scan was refused, so no volume was written. The one below is a quick fit, to help find the fault."
    findings = [
        *[Finding(Grade.BAD, refusal, has_cause=True)] * is_refused,
        *(Finding(Grade.DOUBTFUL, doubt) for doubt in done.calibration.doubts),
        *_on_the_geometry(evidence, min(done.volume.grid.voxel), done.calibration.moved_views),
    ]
    # To match tv is no merit in tv itself, nor where both share a wrong geometry.
    may_praise = not (is_plain_tv(evidence, done) or any(finding.has_cause for finding in findings))
    return [
        *findings,
        *_on_the_fit(evidence, may_praise),
        *_on_the_prior(done.result.prior),
        *on_coverage(done.problem.scan, done.volume.grid),
    ]


def is_plain_tv(evidence: Evidence, done: Reconstruction) -> bool:
    """So is the default's volume, where none of the network's change was kept."""
    return np.allclose(done.volume.values, evidence.plain, rtol=0, atol=1e-5 * np.abs(evidence.plain).max())


def _on_the_geometry(evidence: Evidence, voxel: float, moved_views: bool) -> Iterator[Finding]:
    share = f"{100 * evidence.unexplained:.0f} % of their coarse features"
    if evidence.unexplained > SUSPECT:
        text = f"No object could have given these views: {share} are left unexplained."
        yield Finding(Grade.BAD, text, has_cause=True)
    else:
        yield Finding(Grade.GOOD, f"One object can explain the views: only {share} are left, beyond their noise.")
    if (agreement := evidence.agreement) is None:
        return
    if (agreement.reversed_cost or 1) < _CLEARLY_BETTER:
        yield Finding(Grade.BAD, "The views fit clearly better with the rotation direction reversed.", has_cause=True)
    shift = agreement.shift / voxel
    if agreement.moved_cost < _SOMEWHAT_BETTER and shift > _NOTABLE_SHIFT:
        yield Finding(
            Grade.BAD if agreement.moved_cost < _CLEARLY_BETTER and shift > _HARMFUL_SHIFT else Grade.DOUBTFUL,
            f"The views disagree on where the object is, by {agreement.shift:.2g} mm or {shift:.1f} voxels.",
            has_cause=True,
        )
    else:
        limit = " Calibration had moved each view, which also takes up motion." if moved_views else ""
        yield Finding(Grade.GOOD, f"Shifting or rolling single views does not make them fit clearly better.{limit}")


def _on_the_fit(evidence: Evidence, may_praise: bool) -> Iterator[Finding]:
    if (withheld := evidence.withheld) is None:
        yield Finding(Grade.DOUBTFUL, "There are too few views to withhold any, so nothing checks the result.")
    elif not withheld.measured.any():
        yield Finding(Grade.DOUBTFUL, "The views show no object.")
    elif withheld.error > _WORSE_THAN_TV * withheld.tv_error:
        excess = 100 * (withheld.error / withheld.tv_error - 1)
        yield Finding(Grade.DOUBTFUL, f"It predicts withheld views {excess:.0f} % worse than {_TV}. Prefer tv.")
    elif may_praise:
        yield Finding(Grade.GOOD, f"It predicts views that were withheld from it about as well as {_TV}, or better.")


def _on_the_prior(prior: PlacedPrior | None) -> Iterator[Finding]:
    if prior and prior.is_used:
        yield Finding(Grade.GOOD, "The prior helps to predict withheld views, and is used.")
    elif prior:
        text = "The prior does not help to predict withheld views, and is not used. It may be of another part or unit."
        yield Finding(Grade.DOUBTFUL, text)


def on_coverage(scan: Scan, grid: Grid) -> Iterator[Finding]:
    if (tilt := worst_tilt(scan.geometry, grid)) > _BLIND_DEGREES:
        text = f"Some surfaces are {tilt:.0f} degrees from every ray. No view shows them, so they are guessed."
        yield Finding(Grade.DOUBTFUL, text)
    if is_truncated(upright(scan), _DEEP_SHADOW):
        yield Finding(Grade.DOUBTFUL, "The object is wider than the views, so the level of its attenuation is a guess.")
