"""What all readers and writers share: errors that name the file, numbered files, and atomic writing."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path

from natsort import natsorted, ns

from diffnaf.core.errors import InputError
from diffnaf.runtime.memory import require_memory

WORK_SUFFIX = ".work"  # of the folder beside an output that holds its unfinished work


@contextmanager
def reading(path: Path, cure: str = "Restore or export it again.") -> Iterator[None]:
    """Turn whatever a format's library raises on a bad file into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{path} has no entry {error}. {cure}") from error
    except Exception as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error) or type(error).__name__
        raise InputError(f"Cannot read {path}: {reason.splitlines()[0].rstrip('.')}. {cure}") from error


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Say which file a refused value came from."""
    try:
        yield
    except InputError as error:
        if str(path) in str(error):
            raise
        raise InputError(f"{path}: {error}") from error


def files_in(folder: Path, suffixes: tuple[str, ...] = ("",)) -> list[Path]:
    """A folder's visible files with these endings, in any letter case, with 2 before 10."""
    with reading(folder, "Give a folder that exists and can be read."):
        found = [p for p in folder.iterdir() if p.name.lower().endswith(suffixes) and p.name[0] != "." and p.is_file()]
    return natsorted(found, key=lambda path: path.name, alg=ns.IGNORECASE)


def child(folder: Path, name: str) -> Path | None:
    """The entry of this name in any letter case."""
    with reading(folder, "Give a folder that exists and can be read."):
        return max((path for path in folder.iterdir() if path.name.lower() == name), default=None)


def file_hash(path: Path) -> str:
    with reading(path, "Check the path."), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_volume_size(path: Path, shape: Iterable[int]) -> None:
    require_memory(16 * prod(map(float, shape)), f"Reading {path}", "Crop or shrink the volume.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft's path, which takes the place of `path` only if the block succeeds."""
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".diffnaf-", dir=path.parent) as folder:
            draft = Path(folder) / path.name
            yield draft
            if draft.is_file():
                with draft.open("r+b") as file:
                    os.fsync(file.fileno())
            draft.replace(path)


def check_writable(path: Path) -> None:
    """Fail now, rather than after the work, if no file can be written here."""
    with _writing(path):
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
        tempfile.TemporaryFile(dir=next(parent for parent in path.absolute().parents if parent.exists())).close()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from error
