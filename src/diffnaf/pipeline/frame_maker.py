"""One calibrated frame's volume and record, for a series or for live frames."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from diffnaf.calibration.mismatch import judge_mismatch, unexplained_share
from diffnaf.calibration.shared import SharedCalibration
from diffnaf.calibration.steps import Calibration
from diffnaf.inverse.problem import Problem
from diffnaf.methods.catalogue import DEFAULT_METHOD, METHODS
from diffnaf.methods.plus.refiner import load_refiner
from diffnaf.methods.result import Result
from diffnaf.methods.series.following import Follower
from diffnaf.pipeline.job import Job
from diffnaf.pipeline.record import make_record
from diffnaf.runtime.progress import Budget
from diffnaf.runtime.settings import Settings

Made = tuple[Tensor, dict[str, Any]]


class FrameMaker:
    def __init__(self, job: Job, calibration: SharedCalibration, settings: Settings) -> None:
        self._job, self._calibration, self._settings = job, calibration, settings
        refines = job.name == DEFAULT_METHOD and job.rounds != 0
        self.network = load_refiner(settings.weights, settings.device) if refines else None
        self._follower, self._unexplained = Follower(self.alone, self.network, settings), 0.0

    def alone(self, problem: Problem) -> Result:
        with torch.enable_grad():
            return METHODS[self._job.name].run(problem, replace(self._settings, budget=Budget(self._job.seconds)))

    def checked(self, calibration: Calibration, solve: Callable[[Problem], Result]) -> Made:
        """Views that no object could have given are refused."""
        unexplained = unexplained_share(calibration.problem)
        judge_mismatch(unexplained, self._job.force, self._calibration.fault)
        self._unexplained = unexplained
        return self._recorded(calibration, solve(calibration.problem))

    def following(self, calibration: Calibration, pattern: bytes) -> Made:
        """From the frame before, if that predicts these views. They then need no other check."""
        if not (followed := self._follower.followed(calibration.problem, pattern)):
            return self.checked(calibration, self._follower.key_frame)
        values, record = self._recorded(calibration, followed[0])
        return values, record | {"followed_error_ratio": followed[1]}

    def _recorded(self, calibration: Calibration, result: Result) -> Made:
        fault, problem = self._calibration.fault, calibration.problem
        problem = problem.with_scan(problem.scan.noting(*judge_mismatch(self._unexplained, self._job.force, fault)))
        record = make_record(self._calibration.given, problem, calibration.physics, result, self._job, self._settings)
        return problem.crop(result.values), record | {
            "unexplained": self._unexplained,
            "doubts": [*calibration.doubts, *filter(None, [fault])],
            "followed_error_ratio": None,
        }
