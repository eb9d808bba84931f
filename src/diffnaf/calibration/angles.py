"""Whether the object turned further, or less far, than its stated angles say."""

import numpy as np

from diffnaf.calibration.moves import Move, angles_of, turned
from diffnaf.calibration.rough_fit import RoughFit
from diffnaf.calibration.search import search
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.layouts import TurntableGeometry
from diffnaf.inverse.problem import Problem

_FEWEST_VIEWS = 12
# The grid's size, the rounds, and the share of the present cost to get below. Most scans stop at the first.
_TRIALS = ((24, 4, 0.98), (40, 16, 0.9))
_LEAST_ERROR = np.radians(2)  # between the first view and the last
_FAR_OFF, _MOST_TURNS = 0.2, 2


def better_span(problem: Problem, stated: Geometry) -> tuple[float, float] | None:
    """The stated span and its error in radians, if a turntable's views fit clearly better with all steps scaled alike.

    `stated` is the geometry before calibration, which angles that are far off would have led astray.
    """
    if not isinstance(stated, TurntableGeometry) or len(stated) < _FEWEST_VIEWS:
        return None
    span, fit = np.ptp(np.unwrap(angles_of(stated))), RoughFit(problem.coarse(_TRIALS[0][0]))
    if not span or not fit.level.unit:
        return None
    views, found = problem.sampled, problem.scan.geometry
    mm = np.median(fit.level.grid.extent) / 4  # that either end moves the field's rim by, for a radian more in all

    def stretch(whole: Geometry) -> Move:
        angles = np.unwrap(angles_of(whole))
        shares = ((angles - angles.min()) / span - 0.5)[views]
        return Move(
            lambda some, amounts: turned(some, shares * amounts[0, 0] / mm),
            1,
            np.zeros(len(views), np.intp),
            shifts_shadows=False,
        )

    def cost(start: tuple[Geometry, Floats]) -> float:
        return fit.cost(stretch(start[0]).apply(start[0][views], start[1]))

    errors = [np.array([[mm * (other - span)]]) for other in _common_slips(span, len(stated))]
    starts = [(whole, error) for whole in dict.fromkeys([found, stated]) for error in errors]
    whole, amounts = min([(found, np.zeros((1, 1))), *starts], key=cost)
    slip = amounts
    for size, rounds, better in _TRIALS:
        fit = RoughFit(problem.coarse(size))
        amounts = search(fit, whole[views], stretch(whole), amounts, range(rounds))
        if slip.any() and better * cost((whole, slip)) < cost((whole, amounts)):  # it is exact, and the search is not
            amounts = slip
        error = amounts[0, 0] / mm
        if abs(error) < _LEAST_ERROR or cost((whole, amounts)) > better * fit.cost(found[views]):
            return None
    return span, error


def misstated_angles(problem: Problem, stated: Geometry) -> str | None:
    if not (found := better_span(problem, stated)):
        return None
    span, error = found
    hint = "They may be in radians." if error > 20 * span else "Check their step and unit, and for missing images."
    return (
        f"The angles are wrong: they span {np.degrees(span):.4g} degrees from the first view to the last, but the "
        f"views fit clearly better with about {np.degrees(abs(span + error)):.0f}. {hint}"
    )


def _common_slips(span: float, views: int) -> list[float]:
    """Spans that a search would not reach: half a turn, a whole one, and radians that were taken for degrees."""
    spans = np.pi * (1 - 1 / views), 2 * np.pi * (1 - 1 / views), np.degrees(span)
    return [other for other in spans if abs(other / span - 1) > _FAR_OFF and other < 2 * np.pi * _MOST_TURNS]
