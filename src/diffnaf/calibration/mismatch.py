"""Whether any object could have given these views in this geometry."""

import torch

from diffnaf.core.errors import GeometryError
from diffnaf.core.resolution import blur_to_grid
from diffnaf.inverse.data_term import DataTerm
from diffnaf.inverse.noise import noise_alone, pixel_noise
from diffnaf.inverse.problem import Problem
from diffnaf.projector import Projector

# Measured scans with no flat field, and with metal, leave up to 0.08. Shuffled views leave 0.12 to 0.8.
SUSPECT = 0.1
# The grid's size, its margin in sizes, the blur in squared voxels and the steps. Most scans pass the first, in no time.
_TRIALS = ((24, 0, 0.8, 20), (40, 0, 2.0, 60), (40, 0.3, 2.0, 120))
_NOISE_ALLOWED = 2.0
_VIEWS_FOR_NOISE = 6
_STEP = 0.75  # the data term's norm of 1 is an estimate from below
CAUSES = (
    "angles that are wrong, in other units or out of the images' order; an axis that is horizontal, or far from where "
    "it is said to be; a wrong rotation direction, pixel size or air level; an object that moved"
)


def unexplained_share(problem: Problem) -> float:
    """The RMS of what a fit leaves of the blurred views, beyond their noise, over the RMS of those views.

    Few views leave fine detail free to fit anything, but their coarse features must agree.
    """
    scan = problem.scan[problem.sampled]
    deviation = pixel_noise(scan[:: len(scan) // _VIEWS_FOR_NOISE + 1])
    for size, margin, blur, iterations in _TRIALS:
        level = problem.coarse(size)
        if not level.unit:
            return 0.0
        data = level.data
        if margin:  # for an object that leaves the field of view further than its shadows tell
            wider = level.grid.padded(round(margin * size))
            data = DataTerm(Projector(level.scan.geometry, wider), level.scan, level.device)
        data = data.measuring(blur_to_grid(level.scan, level.grid, blur).line_integrals / level.unit)
        after_binning = deviation * (level.scan.weights.size / scan.weights.size) ** 0.5
        noise = blur_to_grid(noise_alone(level.scan, after_binning / level.unit), level.grid, blur).line_integrals
        volume = _least_squares(data, iterations)
        nothing = torch.zeros_like(volume)
        excess = max(data.value(volume) - _NOISE_ALLOWED * data.measuring(noise).value(nothing), 0)
        if (share := (excess / data.value(nothing)) ** 0.5 if excess else 0.0) < SUSPECT:
            break
    return share


def judge_mismatch(share: float, force: bool, fault: str | None = None) -> tuple[str, ...]:
    """Refuse views with this share unexplained, or with a known fault. With `force`, the finding is a note."""
    if fault is None and share <= SUSPECT:
        return ()
    finding = f"{100 * share:.0f} % of their coarse features are left unexplained. Likely causes: {CAUSES}."
    if force:
        return (fault or f"The geometry fits the views poorly: {finding}",)
    raise GeometryError(
        f"{fault or 'The geometry cannot explain the views: ' + finding} "
        "A `report` tests and ranks the causes. To go on regardless, use `force`."
    )


def _least_squares(data: DataTerm, iterations: int) -> torch.Tensor:
    """Over volumes of 0 or more, by FISTA. With no penalty, what it leaves is what no volume explains."""
    volume = ahead = data.measured.new_zeros(data.model.grid.shape)
    for number in range(iterations):
        volume, before = (ahead - _STEP * data.gradient(ahead)).clamp_(min=0), volume
        ahead = before.lerp(volume, 1 + number / (number + 3))
    return volume
