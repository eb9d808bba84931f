"""From scans on disk to volumes on disk: one, or a batch that can be run again."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from diffnaf.core.errors import InputError, described
from diffnaf.core.grid import Grid
from diffnaf.core.scan import Scan, Unknown
from diffnaf.core.volume import check_water
from diffnaf.io.files import WORK_SUFFIX, check_writable, protect_all_of
from diffnaf.io.scans import Source, describe, open_scan
from diffnaf.io.volumes import check_volume_path, save_volume
from diffnaf.pipeline.checkpoints import discard
from diffnaf.pipeline.framing import binning_at, stated_box
from diffnaf.pipeline.job import Job
from diffnaf.pipeline.receipts import Outputs, Receipt, receipt_of
from diffnaf.pipeline.reconstruction import Reconstruction, run_job
from diffnaf.pipeline.shared_grids import shared_boxes
from diffnaf.pipeline.slab_plan import Spread, can_be_cut, turns_for
from diffnaf.pipeline.slabs import ShareDone
from diffnaf.preparation.radiographs import Values
from diffnaf.runtime.ranks import gathered, own_share, rank, rank_count

log = logging.getLogger(__name__)

_NAME = "{name}"


@dataclass(frozen=True)
class Batch:
    """How to treat each scan. `unknowns` take the place of its own. With {name} in `output`, there may be several."""

    job: Job
    output: str
    report: str | None
    write_report: Callable[[Reconstruction, Path, dict[str, Any]], None]  # the last holds this scan's own options
    views: int | None = None
    values: Values | None = None
    unknowns: frozenset[Unknown] | None = None
    water: float | None = None
    difference: str | None = None

    def run(self, scans: Sequence[Path]) -> list[Path]:
        """Returns the volumes' paths."""
        self._check_names(scans)
        # All are opened before anything is written, so that every scan's files are known to be inputs.
        sources = [self._open(scan) for scan in scans]
        outputs = [self._outputs(scan) for scan in scans]
        for volume, report, difference in outputs:
            check_volume_path(volume)
            check_difference(self.job, difference)
            if difference and difference.resolve() == volume.resolve():
                raise InputError("The `difference` would replace the volume. Give it a name of its own.")
            if report:
                check_writable(report)
        boxes, failed = shared_boxes(sources, self.job, self.views, self.read), []
        # Several scans are shared out whole. One alone is shared in slabs.
        sharers = rank_count() if _NAME not in self.output and can_be_cut(self.job) else 1
        for number in own_share(len(scans)) if sharers == 1 else [0]:
            if _NAME in self.output:
                log.info("Scan %d of %d: %s", number + 1, len(scans), scans[number])
            try:
                with suppress(ShareDone):
                    self._make(scans[number], sources[number], outputs[number], boxes.get(number), sharers)
            except Exception as error:  # whatever is wrong with one scan, the rest are still wanted
                if _NAME not in self.output:
                    raise
                log.info("Failed: %s", described(error))
                failed.append(number)
        # Gathered first, since torchrun stops every rank when one fails.
        if names := [str(scans[number]) for number in sorted(n for part in gathered(failed) for n in part)]:
            raise InputError(
                f"{len(names)} of {len(scans)} scans failed: {', '.join(names)}. Mend them and run this again."
            )
        return [each.volume for each in outputs]

    def read(self, source: Source, box: Grid | None) -> Scan:
        return source.read(self.views, binning_at(source.geometry[source.chosen(self.views)], self._grid(source, box)))

    def _first_views(self, source: Source, box: Grid | None, sharers: int) -> tuple[Scan, Spread]:
        """All of them, or if they would not fit, the first of several sets that are each spread over the scan."""
        chosen, grid = source.chosen(self.views), self._grid(source, box)
        binning = binning_at(geometry := source.geometry[chosen], grid)
        turns = turns_for(self.job, geometry.binned(binning), self.job.settings().room())
        if (turns := max(gathered(turns)) if sharers > 1 else turns) == 1:
            return self.read(source, box), Spread()
        first, *others = (partial(replace(source, frame=chosen[n::turns]).read, None, binning) for n in range(turns))
        note = f"The views are read in {turns} turns. Calibration, the checks and any report rest on the first."
        log.info("%s", note)
        return first().noting(note), Spread(other_views=others, all_views=geometry.binned(binning))

    def _grid(self, source: Source, box: Grid | None) -> Grid:
        return self.job.grid_for(source.geometry[source.chosen(self.views)], source.description.grid, box)

    def _outputs(self, scan: Path) -> Outputs:
        report, difference = (
            Path(name.replace(_NAME, _name(scan))) if name else None for name in (self.report, self.difference)
        )
        return Outputs(Path(self.output.replace(_NAME, _name(scan))), report, difference)

    def _check_names(self, scans: Sequence[Path]) -> None:
        if self.water is not None:
            check_water(self.water)
        for kind, name in ("report", self.report), ("difference", self.difference):
            if _NAME in self.output and _NAME not in (name or _NAME):
                raise InputError(f"Each scan needs a {kind} of its own. Put {_NAME} in `{kind}` too.")
        if _NAME not in self.output and len(scans) > 1:
            raise InputError(f"Several scans need several outputs. Put {_NAME} in `output`, as in out/{_NAME}.nii.gz.")
        first: dict[str, int] = {}
        for number, scan in enumerate(scans):
            if (twin := first.setdefault(_name(scan).casefold(), number)) != number:
                raise InputError(
                    f"{scans[twin]} and {scan} would have one output. Rename one, or run them into different folders."
                )

    def _open(self, path: Path) -> Source | Exception:
        try:
            return open_scan(describe(path), self.values, self.unknowns).single()
        except Exception as error:
            if _NAME not in self.output:
                raise
            protect_all_of(path, lambda file: receipt_of(file).exists())
            return error

    def _make(
        self, place: Path, source: Source | Exception, outputs: Outputs, shared: Grid | None, sharers: int
    ) -> None:
        """`shared` is the box that the scan has in common with others."""
        if isinstance(source, Exception):
            raise source
        output, report, difference = outputs
        box = (shared or stated_box(source, self.views)) if self.job.needs_box(source.description.grid) else None
        (scan, spread), work = self._first_views(source, box, sharers), output.with_name(output.name + WORK_SUFFIX)
        placed = self.job.on(self._grid(source, box))
        receipt = Receipt(source.description.path, scan, placed, self.water, outputs) if _NAME in self.output else None
        # A receipt knows only the first turn's views, and the others may have changed.
        if receipt and receipt.is_finished() and not spread.other_views:
            log.info("Skipped: %s is finished.", output)
            return
        own = {"scans": [place], "output": output, "difference": difference, "grid": placed.grid if shared else None}
        on_refusal = (lambda refused: self.write_report(refused, report, own)) if report else None
        spread = replace(spread, output=output, sharers=sharers)
        done = run_job(scan, replace(placed if shared else self.job, checkpoints=work), on_refusal, box, spread)
        if rank() and sharers > 1:  # it was too thin to share
            return
        in_place = done.overview is not None  # the report has a volume of its own then, and a copy might not fit
        save_volume(done.volume.in_hounsfield_units(self.water, in_place) if self.water else done.volume, output)
        log.info("Wrote %s", output)
        if difference:
            save_volume(done.difference(), difference)
        reported = False
        try:
            if report:
                self.write_report(done, report, own)
                reported = True
        except Exception as error:
            raise InputError(f"{output} was written, but its report was not. {described(error)}") from error
        finally:
            discard(work)
            if receipt:
                receipt.write(reported)


def check_difference(job: Job, path: Path | None) -> None:
    if path and job.prior is None:
        raise InputError("A `difference` is from a `prior`. Give one.")
    if path:
        check_volume_path(path)


def _name(scan: Path) -> str:
    path = Path(os.path.abspath(scan))  # noqa: PTH100 (a link keeps its name)
    return path.name if path.is_dir() else path.stem
