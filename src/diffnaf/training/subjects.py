"""The volumes to learn from, and those set aside."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from diffnaf.errors import InputError
from diffnaf.io.files import WORK_SUFFIX, files_in
from diffnaf.io.volumes import VOLUME_FILES, load_volume
from diffnaf.simulation import as_attenuation
from diffnaf.volume import Volume

_SET_ASIDE_ONE_IN = 5


@dataclass(frozen=True)
class Subject:
    """`content_hash` is the SHA-256 of the values as little-endian float32 [x, y, z], whatever the file's format."""

    name: str
    path: Path
    content_hash: str

    def attenuation(self) -> Volume:
        return as_attenuation(load_volume(self.path), quiet=True)


def split_subjects(folder: Path, set_aside: Sequence[str] = ()) -> tuple[list[Subject], list[Subject]]:
    """The training and the validation subjects among a folder's volume files and subfolders of slices."""
    paths = files_in(folder, VOLUME_FILES)
    paths += sorted(p for p in folder.iterdir() if p.is_dir() and p.name[0] != "." and p.suffix != WORK_SUFFIX)
    subjects = [_subject(path) for path in paths]
    if len(subjects) < 2:
        raise InputError(f"{folder} holds {len(subjects)} volumes. Give at least 2: one is set aside for validation.")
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


def _subject(path: Path) -> Subject:
    volume = load_volume(path)
    if not as_attenuation(volume, quiet=True).values.any():
        raise InputError(f"Nothing in {path} attenuates. Remove it.")
    name = path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
    return Subject(name, path, hashlib.sha256(volume.values.astype("<f4").tobytes()).hexdigest())
