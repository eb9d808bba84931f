"""Reconstruct frames one after another, as they arrive."""

from typing import Any

from diffnaf.calibration.shared import SharedCalibration, pattern_of
from diffnaf.core.default_box import default_box
from diffnaf.core.errors import InputError
from diffnaf.core.field_of_view import check_placement
from diffnaf.core.scan import Scan
from diffnaf.core.volume import Volume
from diffnaf.inverse.problem import Problem
from diffnaf.methods.catalogue import METHODS
from diffnaf.pipeline.frame_maker import FrameMaker
from diffnaf.pipeline.job import Job
from diffnaf.runtime.devices import explaining_memory_errors
from diffnaf.runtime.progress import quiet

_ONLY_FOR_ONE_SCAN = ("prior", "start", "checkpoints", "observer", "seconds")


class LiveReconstruction:
    """Set up once for a scanner, and then call it with each frame's `Scan` to get that frame's `Volume`.

    `scan` is a typical frame, which fixes the grid and the calibration. `options` are those of `reconstruct`.
    """

    @explaining_memory_errors()
    def __init__(self, scan: Scan, method: str | None = None, **options: Any) -> None:
        if unusable := [name for name in _ONLY_FOR_ONE_SCAN if options.get(name) is not None]:
            raise InputError(f"Live frames have no use for `{unusable[0]}`. Leave it out.")
        self._job = job = Job(method, **options)
        self._settings = job.settings()
        self.grid = job.grid_for(scan.geometry, scan.grid, default_box(scan) if job.needs_box(scan.grid) else None)
        check_placement(scan.geometry, self.grid)
        METHODS[job.name].require_room(scan.geometry, self.grid, self.grid, self._settings.room())
        self._calibration = SharedCalibration(self._problem(scan), job.beam_hardening, self._settings)
        self._frames = FrameMaker(job, self._calibration, self._settings)

    @explaining_memory_errors()
    def __call__(self, scan: Scan) -> Volume:
        """A frame that is refused leaves it ready for the next."""
        pattern = pattern_of(scan.geometry)
        with quiet():
            values, record = self._frames.following(self._calibration.applied(self._problem(scan)), pattern)
        return Volume(values.contiguous().cpu().numpy(), self.grid, record)

    def _problem(self, scan: Scan) -> Problem:
        return Problem(scan.needing(self._job.corrections_for(scan)), self.grid, self._settings)
