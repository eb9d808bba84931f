"""The volumes and dense scans to learn from, and those set aside."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.volume import Volume
from diffnaf.io.files import WORK_SUFFIX, files_in
from diffnaf.io.scans import describe, is_scan, open_scan
from diffnaf.io.volumes import VOLUME_FILES, load_volume
from diffnaf.runtime.progress import quiet
from diffnaf.simulation.scanning import as_attenuation
from diffnaf.training.likeness import thumbnail
from diffnaf.training.measured import FEWEST_VIEWS

_SET_ASIDE_ONE_IN = 5


@dataclass(frozen=True)
class Subject:
    """`content_hash` is the SHA-256 of the values as little-endian float32 [x, y, z], whatever the file's format.

    That of a `measured` scan is of its first image.
    """

    name: str
    path: Path
    content_hash: str
    thumbnail: str | None = None

    @property
    def measured(self) -> bool:
        return self.thumbnail is None

    def attenuation(self) -> Volume:
        with quiet():
            return as_attenuation(load_volume(self.path))


def split_subjects(
    volumes: Path | Sequence[Path], set_aside: Sequence[str] = ()
) -> tuple[list[Subject], list[Subject]]:
    """The training and the validation subjects. Those in a folder are its volume files and its subfolders."""
    places = [volumes] if isinstance(volumes, Path) else volumes
    with quiet():
        subjects = [_subject(path) for place in places for path in ([place] if place.is_file() else _entries(place))]
    if len(subjects) < 2:
        raise InputError(
            f"{places[0]} holds {len(subjects)} subjects. Give at least 2: one is set aside for validation."
        )
    for attribute, fault in ("name", "have one name. Rename"), ("content_hash", "hold the same volume. Remove"):
        first: dict[str, Subject] = {}
        for subject in subjects:
            if (twin := first.setdefault(getattr(subject, attribute), subject)) is not subject:
                raise InputError(f"{twin.path} and {subject.path} {fault} one of them.")

    names = [subject.name for subject in subjects]
    chosen = set(set_aside or names[1::_SET_ASIDE_ONE_IN])
    if not chosen < set(names):
        raise InputError(
            f"Cannot set aside {', '.join(sorted(chosen))}. Name some, but not all, of {', '.join(names)}."
        )
    return [s for s in subjects if s.name not in chosen], [s for s in subjects if s.name in chosen]


def _entries(folder: Path) -> list[Path]:
    files = files_in(folder, VOLUME_FILES)
    return files + sorted(p for p in folder.iterdir() if p.is_dir() and p.name[0] != "." and p.suffix != WORK_SUFFIX)


def _subject(path: Path) -> Subject:
    if is_scan(path):
        source = open_scan(describe(path))
        if len(source.geometry) < FEWEST_VIEWS:
            raise InputError(
                f"{path} has {len(source.geometry)} views. To learn from a scan, give {FEWEST_VIEWS} or more."
            )
        (first,) = source.radiographs.images[np.array([0])]
        return Subject(path.name, path, content_hash(first))
    volume = load_volume(path)
    if not as_attenuation(volume).values.any():
        raise InputError(f"Nothing in {path} attenuates. Remove it.")
    name = path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
    return Subject(name, path, content_hash(volume.values), thumbnail(volume.values))


def content_hash(values: np.ndarray) -> str:
    return hashlib.sha256(values.astype("<f4").tobytes()).hexdigest()
