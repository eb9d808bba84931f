"""A hidden file beside each volume of a batch, which says what the volume was made from."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from diffnaf.core.errors import InputError
from diffnaf.core.scan import Scan
from diffnaf.io.files import file_hash, replacing
from diffnaf.pipeline.checkpoints import fingerprint, scan_hash
from diffnaf.pipeline.job import Job

_FORMAT_VERSION = 2


def receipt_of(output: Path) -> Path:
    return output.with_name(f".{output.name}.json")


class Outputs(NamedTuple):
    volume: Path
    report: Path | None
    difference: Path | None


class Receipt:
    def __init__(self, place: Path, scan: Scan, job: Job, water: float | None, outputs: Outputs) -> None:
        """`place` is the scan's settings file."""
        self._path, self._output, self._outputs = receipt_of(outputs.volume), outputs.volume, outputs
        content = scan_hash(scan)
        self._origin = {
            "format_version": _FORMAT_VERSION,
            "place": hashlib.sha256(os.fsencode(place.resolve())).hexdigest(),
            "scan": content,
            "job": fingerprint(content, Path(job.weights) if job.weights else None, job.choices(), water),
        }

    def is_finished(self) -> bool:
        """Raises if the output holds the volume of another scan of the same name."""
        stored: Any = None
        with suppress(OSError, ValueError):
            stored = json.loads(self._path.read_bytes())
        if not isinstance(stored, dict) or stored.get("format_version") != _FORMAT_VERSION:
            return False
        if not self._output.exists() or stored.get("volume") != _hash(self._output):
            return False
        if all(stored.get(key) != self._origin[key] for key in ("place", "scan")):
            raise InputError(
                f"{self._output} is the volume of another scan of the same name. Move it, or name another `output`."
            )
        others = [(kind, path) for kind, path in self._wanted().items() if kind != "volume"]
        has_all = all(path.exists() and stored.get(kind) == _hash(path) for kind, path in others)
        return stored.get("job") == self._origin["job"] and has_all

    def write(self, reported: bool) -> None:
        made = {kind: _hash(path) for kind, path in self._wanted().items() if reported or kind != "report"}
        with replacing(self._path) as draft:
            draft.write_text(json.dumps(self._origin | made))

    def _wanted(self) -> dict[str, Path]:
        return {kind: path for kind, path in self._outputs._asdict().items() if path}


def _hash(path: Path) -> str:
    return " ".join(map(file_hash, sorted(filter(Path.is_file, path.rglob("[!.]*"))) if path.is_dir() else [path]))
