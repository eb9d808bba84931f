"""The weights that a study's methods use, and the guard against a subject that they were trained on."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from diffnaf.core.errors import InputError
from diffnaf.io.files import file_hash
from diffnaf.io.scans import describe, open_scan
from diffnaf.io.tensors import load_tensors
from diffnaf.io.volumes import load_volume
from diffnaf.methods.catalogue import METHODS
from diffnaf.runtime.progress import Progress
from diffnaf.runtime.ranks import gathered
from diffnaf.study.cases import with_views
from diffnaf.study.plan import Plan
from diffnaf.study.records import digest
from diffnaf.training.likeness import are_alike, thumbnail
from diffnaf.training.run import train
from diffnaf.training.subjects import content_hash

_ARCHITECTURE = ("drat", "noise_branch", "diffusion")


def weights_of(plan: Plan, output: Path, device: torch.device, progress: Progress) -> dict[str, Path | None]:
    """For each method. Those of the study's own refiners are trained first, unless they already are."""
    paths: dict[str, Path | None] = {}
    for label, options in plan.methods.items():
        name, shipped = options.get("weights"), METHODS[options["method"]].shipped_weights
        if name is not None and shipped is None:
            raise InputError(f"The method {label} has no refiner. Remove its weights.")
        if name in plan.refiners:
            paths[label] = _trained(plan.folder, plan.refiners[name], output / "refiners", device, progress)
        else:
            paths[label] = shipped if name is None else plan.folder / name
    return paths


def find_leaks(plan: Plan, weights: set[Path]) -> Iterator[str]:
    """A sentence for each subject that some weights were trained on."""
    trained = [(path, *subject) for path in sorted(weights) for subject in _subjects(load_tensors("weights", path)[1])]
    for label, subject in plan.subjects.items():
        for values in _contents(plan, subject) if trained else ():
            exact, rough = content_hash(values), thumbnail(values) if values.ndim == 3 else None
            for path, name, its_hash, its_thumbnail in trained:
                if exact == its_hash or (rough and its_thumbnail and are_alike(rough, its_thumbnail)):
                    yield f"{path.name} was trained on {label}, as '{name}'."


def _subjects(record: dict[str, Any]) -> Iterator[tuple[str, str, str | None]]:
    for name, hashed in record.get("training_subjects", {}).items():
        yield name, hashed, record.get("thumbnails", {}).get(name)
    if "fine_tuned_from" in record:
        yield from _subjects(record["fine_tuned_from"])


def _contents(plan: Plan, subject: dict[str, Any]) -> Iterator[np.ndarray]:
    """As training would know the subject: by its volume, or by its scan's first image."""
    for key in subject.keys() & {"volume", "truth", "scan"}:
        for path in {plan.folder / with_views(subject[key], views) for views in plan.views}:
            if key == "scan":
                yield from open_scan(describe(path)).radiographs.images[np.array([0])]
            else:
                yield load_volume(path, 1.0).values


def _trained(home: Path, recipe: dict[str, Any], folder: Path, device: torch.device, progress: Progress) -> Path:
    options: dict[str, Any] = {"refiner": "views"} | {
        key: value for key, value in recipe.items() if key not in _ARCHITECTURE
    }
    volumes = [home / name for name in options.pop("volumes", ["."])]
    if options.get("start", "shipped") != "shipped":
        options["start"] = home / options["start"]
    files = [file for path in volumes for file in ([path] if path.is_file() else sorted(path.rglob("*")))]
    inputs = [file_hash(file) for file in [*files, options.get("start")] if isinstance(file, Path) and file.is_file()]
    path = folder / f"{digest(recipe, inputs)}.safetensors"
    if not path.exists():
        architecture = {key: recipe[key] for key in _ARCHITECTURE if key in recipe}
        train(
            volumes, path, architecture=architecture, work=folder / "work", device=device, progress=progress, **options
        )
        gathered(None)  # one rank writes the file that all will read
    return path
