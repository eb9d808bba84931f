"""From scans on disk to volumes on disk: one, or a batch that can be run again."""

import json
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from diffnaf.checkpoints import discard, fingerprint
from diffnaf.errors import OUT_OF_MEMORY, InputError
from diffnaf.io.files import WORK_SUFFIX, file_hash, replacing
from diffnaf.io.scans import load_scan
from diffnaf.io.volumes import check_volume_path, save_volume
from diffnaf.progress import Progress
from diffnaf.ranks import gathered, own_share
from diffnaf.reconstruction import reconstruct
from diffnaf.scan import Scan

log = logging.getLogger(__name__)

_NAME = "{name}"
_RECEIPT_VERSION = 1


def reconstruct_files(
    scans: Sequence[Path], output: str, reading: dict[str, Any], options: dict[str, Any], progress: Progress
) -> None:
    """`reading` is for `load_scan` and `options` for `reconstruct`. With {name} in `output` it is a batch."""
    if _NAME not in output:
        if len(scans) > 1:
            raise InputError(f"Several scans need several outputs. Put {_NAME} in --output, as in out/{_NAME}.nii.gz.")
        check_volume_path(Path(output))
        for number in own_share(1):
            _make(load_scan(scans[number], **reading), Path(output), options, progress)
        return
    outputs, failed = _outputs(scans, output), []
    for number in own_share(len(scans)):
        log.info("Scan %d of %d: %s", number + 1, len(scans), scans[number])
        try:
            _make_unless_finished(load_scan(scans[number], **reading), outputs[number], options, progress)
        except Exception as error:  # whatever is wrong with one scan, the rest are still wanted
            log.info("Failed: %s", OUT_OF_MEMORY if isinstance(error, MemoryError) else error)
            failed.append(number)
    # Gathered first, since torchrun stops every rank when one fails.
    if names := [str(scans[number]) for number in sorted(n for part in gathered(failed) for n in part)]:
        raise InputError(
            f"{len(names)} of {len(scans)} scans failed: {', '.join(names)}. Mend them and run this again."
        )


def _outputs(scans: Sequence[Path], pattern: str) -> list[Path]:
    names = [path.name if path.is_dir() else path.stem for path in (Path(os.path.abspath(scan)) for scan in scans)]  # noqa: PTH100 (a link keeps its name)
    first: dict[str, int] = {}
    for number, name in enumerate(names):
        if (twin := first.setdefault(name.casefold(), number)) != number:
            raise InputError(f"{scans[twin]} and {scans[number]} would have one output. Rename one, or run them apart.")
    outputs = [Path(pattern.replace(_NAME, name)) for name in names]
    for output in outputs:
        check_volume_path(output)
    return outputs


def _make_unless_finished(scan: Scan, output: Path, options: dict[str, Any], progress: Progress) -> None:
    """A receipt beside the output says what it was made from."""
    path = output.with_name(f".{output.name}.json")
    job = fingerprint(scan, options["weights"], {**options, "weights": None})

    def receipt() -> dict[str, Any]:
        return {"format_version": _RECEIPT_VERSION, "job": job, "volume": file_hash(output)}

    with suppress(OSError, ValueError, InputError):
        if json.loads(path.read_bytes()) == receipt():
            log.info("Skipped: %s is finished.", output)
            return
    _make(scan, output, options, progress)
    with replacing(path) as draft:
        draft.write_text(json.dumps(receipt()))


def _make(scan: Scan, output: Path, options: dict[str, Any], progress: Progress) -> None:
    work = output.with_name(output.name + WORK_SUFFIX)
    save_volume(reconstruct(scan, checkpoints=work, progress=progress, **options), output)
    discard(work)
    log.info("Wrote %s", output)
