"""What all readers and writers share: errors that name the file, and atomic writes that never replace an input."""

import hashlib
import os
import platform
import re
import shutil
import stat
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from math import prod
from pathlib import Path

import psutil
from natsort import natsorted, ns

from diffnaf.core.errors import InputError
from diffnaf.runtime.memory import require_memory

WORK_SUFFIX = ".work"  # of the folder beside an output that holds its unfinished work
_READ_AND_WRITTEN = (".tif", ".tiff", ".png", ".npy")
_DRAFT = ".diffnaf-"
_LONGEST_WRITE_SECONDS = 86_400
_inputs: ContextVar[set[tuple[int, int]] | None] = ContextVar("inputs", default=None)


@contextmanager
def guarding_inputs() -> Iterator[None]:
    """Within it, no file that was read or passed to `protect` can be replaced. It nests, and works as a decorator."""
    known = _inputs.get()
    token = _inputs.set(set() if known is None else known)
    try:
        yield
    finally:
        _inputs.reset(token)


def protect(paths: Iterable[Path]) -> None:
    """Count files among the inputs, though they may never be read."""
    if (known := _inputs.get()) is not None:
        known.update(filter(None, map(_identity, paths)))


def protect_all_of(scan: Path, is_ours: Callable[[Path], bool]) -> None:
    """For a scan that cannot be opened, any image in its folder or one below may be its own, unless we made it."""
    if scan.exists():
        folder = scan if scan.is_dir() else scan.parent
        near = [*folder.glob("*"), *folder.glob("*/*")]
        protect(path for path in near if path.suffix.lower() in _READ_AND_WRITTEN and not is_ours(path))


def _identity(path: Path) -> tuple[int, int] | None:
    """Of a file, under any of its names and links."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((found := path.stat()).st_mode):
            return found.st_dev, found.st_ino
    return None


@contextmanager
def reading(path: Path, cure: str = "Restore or export it again.", is_input: bool = True) -> Iterator[None]:
    """Turn whatever a format's library raises on a bad file into an error that names the file.

    Our own unfinished work is no input, and may be replaced.
    """
    protect([path] if is_input else [])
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
    with reading(path, "Check the path.", is_input=False), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_volume_size(path: Path, shape: Iterable[int]) -> None:
    require_memory(16 * prod(map(float, shape)), f"Reading {path}", "Crop or shrink the volume.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft's path, which takes the place of `path` only if the block succeeds."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f"{_DRAFT}{_machine()}-{os.getpid()}-", dir=path.parent) as folder:
            draft = Path(folder) / path.name
            yield draft
            if draft.is_file():
                with draft.open("r+b") as file:
                    os.fsync(file.fileno())
            draft.replace(path)


@contextmanager
def replacing_folder(folder: Path, check: Callable[[Path], None]) -> Iterator[Path]:
    """Likewise for a folder, which takes the place of an earlier one that passes the `check`."""
    with replacing(folder) as draft:
        draft.mkdir()
        yield draft
        if folder.exists():
            check(folder)
            folder.rename(draft.with_name("replaced"))


def check_replaceable(folder: Path, is_ours: Callable[[], bool], kind: str) -> None:
    """A folder is replaced whole, so it may hold nothing but what we put there."""
    with reading(folder, "Name a new folder."):
        if folder.exists() and not (folder.is_dir() and (is_ours() or not any(folder.iterdir()))):
            raise InputError(f"{folder} exists, and is not {kind} that diffnaf wrote. Name a new folder.")
    check_writable(folder / "new")


def check_writable(path: Path) -> None:
    """Fail now, rather than after the work, if no file can be written here."""
    with writing(path):
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
        tempfile.TemporaryFile(dir=nearest_folder(path)).close()
    clear_drafts(path.parent)


def nearest_folder(path: Path) -> Path:
    """The first above it that exists."""
    return next(parent for parent in path.absolute().parents if parent.exists())


def remove(path: Path) -> None:
    with writing(path):
        path.unlink(missing_ok=True)


def clear_drafts(folder: Path) -> None:
    """Delete those that killed runs left. Whether another machine's run lives is not known, so its draft has to age."""
    for draft in folder.glob(f"{_DRAFT}*/"):
        named = re.fullmatch(rf"{re.escape(_DRAFT)}(?:(\w{{8}})-(\d{{1,9}})-)?\w{{8}}", draft.name)
        with suppress(OSError):
            if named and (
                not psutil.pid_exists(int(named[2]))
                if named[1] == _machine()
                else time.time() - draft.stat().st_mtime > _LONGEST_WRITE_SECONDS
            ):
                shutil.rmtree(draft)


def _machine() -> str:
    return f"{zlib.crc32(platform.node().encode()):08x}"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Every write passes here."""
    try:
        if (known := _inputs.get()) and known.intersection(map(_identity, [path, *path.glob("*")])):
            raise InputError(f"{path} is one of the inputs, and is never replaced. Name another output.")
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from error
