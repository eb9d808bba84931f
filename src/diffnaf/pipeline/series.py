"""From the frames of a moving object to a file of their volumes."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from diffnaf.calibration.shared import SharedCalibration, pattern_of
from diffnaf.calibration.steps import Calibration
from diffnaf.core.errors import GeometryError, InputError
from diffnaf.core.field_of_view import check_placement
from diffnaf.core.volume import Volume
from diffnaf.inverse.problem import Problem
from diffnaf.io.films import Film, save_film
from diffnaf.io.tensors import load_tensors, save_tensors
from diffnaf.methods.catalogue import DEFAULT_METHOD, METHODS
from diffnaf.methods.result import Result
from diffnaf.methods.series.frames import Frame
from diffnaf.methods.series.pooling import Pool, weight_factor, window
from diffnaf.pipeline.checkpoints import fingerprint, scan_hash, stage_path
from diffnaf.pipeline.frame_maker import FrameMaker
from diffnaf.pipeline.frames import StoredFrame, shared_grid
from diffnaf.pipeline.job import Job
from diffnaf.pipeline.record import series_record
from diffnaf.runtime.progress import quiet, silent, steps
from diffnaf.runtime.ranks import gathered, own_block

log = logging.getLogger(__name__)

_POOLING_METHODS = (DEFAULT_METHOD, "tv")
_BYTES_PER_POOLED_VOXEL = 160  # for each further frame: its warp, and the one that replaces it


class Series:
    """Only the frames about the present one are in memory. Finished ones are kept in the folder `work`."""

    def __init__(self, stored: Sequence[StoredFrame], job: Job, work: Path) -> None:
        self._stored, self._job, self._work, method = stored, job, work, METHODS[job.name]
        self._settings, self.grid = replace(job.settings(), progress=silent), shared_grid(stored, job)
        self._middle, self._patterns = len(stored) // 2, [pattern_of(frame.geometry) for frame in stored]
        counts = [len(frame.geometry) for frame in stored]
        pools, self._follows = (job.name in _POOLING_METHODS and job.fast == fast for fast in (False, True))
        self._windows = [window(n, counts) if pools else [] for n in range(len(stored))]
        widest = max(map(len, self._windows))
        self._method = replace(method, bytes_per_voxel=method.bytes_per_voxel + _BYTES_PER_POOLED_VOXEL * widest)
        self._frame = lru_cache(2 * widest + 1)(self._calibrated)
        for geometry in (frame.geometry for frame in stored):
            check_placement(geometry, self.grid)
            self._method.require_room(geometry, self.grid, self.grid, self._settings.room())
        with quiet():  # this also finds an unreadable frame before any work
            hashes = [scan_hash(stored[n].read(self.grid)) for n in steps(job.progress, "Reading", len(stored))]
        choices = job.on(self.grid).choices(), self._settings.device.type, [frame.time for frame in stored]
        self._key = fingerprint(" ".join(hashes), self._settings.weights, choices)

    def __len__(self) -> int:
        return len(self._stored)

    def __iter__(self) -> Iterator[Volume]:
        """The frames that `make` has made."""
        return map(self._finished, range(len(self)))

    def given(self, number: int) -> Problem:
        """A frame before calibration."""
        scan = self._stored[number].read(self.grid)
        return Problem(scan.needing(self._job.corrections_for(scan)), self.grid, self._settings)

    def make(self) -> None:
        """Every frame that is not finished. Several processes share them out."""
        log.info("Reconstructing %d frames by %s: %s.", len(self), self._job.name, self.grid)
        numbers, is_first = own_block(len(self)), True
        for number in (numbers[index] for index in steps(self._job.progress, "Frames", len(numbers))):
            with suppress(InputError):  # absent or damaged, and made again
                self._finished(number)
                log.info("Resumed: frame %d.", number + 1)
                continue
            with quiet():
                values, record = self._made(number)
            save_tensors("stage", {"values": values}, record, self._path(number))
            for note in record["notes"] if is_first else ():
                log.info("%s", note)
            others, is_first = ", ".join(str(other + 1) for other in record["pooled_frames"]), False
            if record["followed_error_ratio"] is None:
                log.info("Frame %d, with the views of %s.", number + 1, f"frames {others}" if others else "no other")
            else:
                log.info("Frame %d, from the one before.", number + 1)
        gathered(None)

    def save(self, path: Path, water: float | None) -> None:
        def volumes() -> Iterator[Volume]:
            return (volume if water is None else volume.in_hounsfield_units(water) for volume in self)

        records, lows, highs = zip(*((v.record, v.values.min(), v.values.max()) for v in volumes()), strict=True)
        times = np.array([frame.time for frame in self._stored], float)
        interval = float(np.median(np.diff(times)))
        frames, value_range = (volume.values for volume in volumes()), (float(min(lows)), float(max(highs)))
        film = Film(
            frames, len(self), self.grid, series_record(records), interval if interval > 0 else None, value_range
        )
        save_film(film, path)

    def _made(self, number: int) -> tuple[Tensor, dict[str, Any]]:
        calibration = self._frame(number)[1]
        pooled: dict[str, Any] = {"pooled_frames": [], "pooled_error_ratio": None}

        def solve(problem: Problem) -> Result:
            share, pool = self._share, self._pool(number)
            pooled["pooled_error_ratio"] = pool and pool.error_ratio
            if not (pool and pool.helps):
                return self._maker.alone(problem)
            pooled["pooled_frames"] = sorted(pool.others)
            return pool.result(pool.confirmed_share() if share is None else share)

        try:
            if self._follows:
                values, record = self._maker.following(calibration, self._patterns[number])
            else:
                values, record = self._maker.checked(calibration, solve)
        except GeometryError as error:
            raise GeometryError(f"Frame {number + 1}: {error}") from error
        return values, record | pooled | {"time": self._stored[number].time}

    @cached_property
    def _maker(self) -> FrameMaker:
        return FrameMaker(self._job, self._calibration, self._settings)

    @cached_property
    def _calibration(self) -> SharedCalibration:
        """From the middle frame, since an object that passes through is in sight there."""
        return SharedCalibration(self.given(self._middle), self._job.beam_hardening, self._settings)

    def _pool(self, number: int) -> Pool | None:
        if not self._windows[number]:
            return None
        around = {other: self._frame(other)[0] for other in self._windows[number]}
        return Pool(self._frame(number)[0], around, self._weight_factor, self._maker.network, self._settings)

    @cached_property
    def _weight_factor(self) -> float:
        return weight_factor(self._frame(self._middle)[0].problem.fine, self._settings)

    @cached_property
    def _share(self) -> float | None:
        """Of the refiner's change, as the middle frame's pool confirms it. Without that, each finds its own."""
        if not self._maker.network:
            return 0.0
        pool = self._pool(self._middle)
        return pool.confirmed_share() if pool and pool.helps else None

    def _calibrated(self, number: int) -> tuple[Frame, Calibration]:
        alike = [other for other, pattern in enumerate(self._patterns) if pattern == self._patterns[number]]
        reference = partial(self.given, min(alike, key=lambda other: abs(other - self._middle)))
        problem = (calibration := self._calibration.applied(self.given(number), reference)).problem
        working = problem.working_grid if self._method.fits else self.grid
        self._method.require_room(problem.views.geometry, self.grid, working, self._settings.room())
        return Frame(problem), calibration

    def _finished(self, number: int) -> Volume:
        tensors, record = load_tensors("stage", self._path(number))
        return Volume(tensors["values"].numpy(), self.grid, record)

    def _path(self, number: int) -> Path:
        return stage_path(self._work, self._key, f"Frame {number}")
