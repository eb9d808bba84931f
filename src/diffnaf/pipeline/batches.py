"""From scans on disk to volumes on disk: one, or a batch that can be run again."""

import json
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from diffnaf.core.errors import OUT_OF_MEMORY, InputError
from diffnaf.core.field_of_view import choose_grid
from diffnaf.core.resolution import binning_for
from diffnaf.core.scan import Scan, Unknown
from diffnaf.core.volume import check_water
from diffnaf.io.files import WORK_SUFFIX, file_hash, files_in, replacing
from diffnaf.io.scans import describe, open_scan
from diffnaf.io.volumes import check_volume_path, save_volume
from diffnaf.pipeline.checkpoints import discard, fingerprint
from diffnaf.pipeline.reconstruction import reconstruct
from diffnaf.preparation.radiographs import Values
from diffnaf.runtime.progress import Progress
from diffnaf.runtime.ranks import gathered, own_share

log = logging.getLogger(__name__)

_NAME = "{name}"
_RECEIPT_VERSION = 1
_SIZE_FOR_CALIBRATION = 80


@dataclass(frozen=True)
class Job:
    """How to treat each scan. `unknowns` take the place of its own, and `options` are for `reconstruct`."""

    options: dict[str, Any]
    views: int | None = None
    values: Values | None = None
    unknowns: tuple[Unknown, ...] | None = None
    water: float | None = None
    report: str | None = None

    def named(self, name: str) -> "Job":
        return replace(self, report=self.report and self.report.replace(_NAME, name))

    def read(self, path: Path, output: Path) -> Scan:
        """Binned no more than the grid and the calibration allow."""
        description = describe(path)
        if self.unknowns is not None:
            description = replace(description, unknowns=frozenset(self.unknowns))
        source = open_scan(description, self.values)
        source.protect(output)
        geometry = source.geometry[source.chosen(self.views)]
        region = (self.options[key] for key in ("size", "voxel", "centre", "extent"))
        grids = choose_grid(geometry, description.grid, *region), choose_grid(geometry, size=_SIZE_FOR_CALIBRATION)
        rows, columns = map(min, *(binning_for(geometry, grid) for grid in grids))
        return source.read(self.views, (rows, columns))


def reconstruct_files(scans: Sequence[Path], output: str, job: Job, progress: Progress) -> None:
    """With {name} in `output` it is a batch."""
    if job.water is not None:
        check_water(job.water)
    if _NAME in output and _NAME not in (job.report or _NAME):
        raise InputError(f"Each scan needs a report of its own. Put {_NAME} in `report` too.")
    if _NAME not in output:
        if len(scans) > 1:
            raise InputError(f"Several scans need several outputs. Put {_NAME} in `output`, as in out/{_NAME}.nii.gz.")
        check_volume_path(Path(output))
        for number in own_share(1):
            _make(job.read(scans[number], Path(output)), Path(output), job.named(_name(scans[number])), progress)
        return
    outputs, failed = _outputs(scans, output), []
    for number in own_share(len(scans)):
        log.info("Scan %d of %d: %s", number + 1, len(scans), scans[number])
        try:
            scan = job.read(scans[number], outputs[number])
            _make_unless_finished(scan, outputs[number], job.named(_name(scans[number])), progress)
        except Exception as error:  # whatever is wrong with one scan, the rest are still wanted
            log.info("Failed: %s", OUT_OF_MEMORY if isinstance(error, MemoryError) else error)
            failed.append(number)
    # Gathered first, since torchrun stops every rank when one fails.
    if names := [str(scans[number]) for number in sorted(n for part in gathered(failed) for n in part)]:
        raise InputError(
            f"{len(names)} of {len(scans)} scans failed: {', '.join(names)}. Mend them and run this again."
        )


def _name(scan: Path) -> str:
    path = Path(os.path.abspath(scan))  # noqa: PTH100 (a link keeps its name)
    return path.name if path.is_dir() else path.stem


def _outputs(scans: Sequence[Path], pattern: str) -> list[Path]:
    names = list(map(_name, scans))
    first: dict[str, int] = {}
    for number, name in enumerate(names):
        if (twin := first.setdefault(name.casefold(), number)) != number:
            raise InputError(f"{scans[twin]} and {scans[number]} would have one output. Rename one, or run them apart.")
    outputs = [Path(pattern.replace(_NAME, name)) for name in names]
    for output in outputs:
        check_volume_path(output)
    return outputs


def _make_unless_finished(scan: Scan, output: Path, job: Job, progress: Progress) -> None:
    """A receipt beside the output says what it was made from."""
    path = output.with_name(f".{output.name}.json")
    made_from = fingerprint(scan, job.options["weights"], {**job.options, "weights": None}, job.water)

    def receipt() -> dict[str, Any]:
        files = files_in(output) if output.is_dir() else [output]
        files += [Path(job.report)] if job.report else []
        return {"format_version": _RECEIPT_VERSION, "job": made_from, "volume": " ".join(map(file_hash, files))}

    with suppress(OSError, ValueError, InputError):
        if json.loads(path.read_bytes()) == receipt():
            log.info("Skipped: %s is finished.", output)
            return
    _make(scan, output, job, progress)
    with replacing(path) as draft:
        draft.write_text(json.dumps(receipt()))


def _make(scan: Scan, output: Path, job: Job, progress: Progress) -> None:
    work = output.with_name(output.name + WORK_SUFFIX)
    volume = reconstruct(scan, report=job.report, checkpoints=work, progress=progress, **job.options)
    save_volume(volume if job.water is None else volume.in_hounsfield_units(job.water), output)
    discard(work)
    log.info("Wrote %s", output)
