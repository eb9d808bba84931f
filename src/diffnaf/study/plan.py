"""A study's TOML file."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import product
from pathlib import Path
from typing import Any

from diffnaf.core.errors import InputError
from diffnaf.io.files import naming
from diffnaf.io.text import read_text
from diffnaf.io.toml_values import (
    Reader,
    each,
    flag,
    number,
    one_of,
    positive,
    read_toml,
    table_of,
    text,
    version_up_to,
    whole,
)
from diffnaf.methods.catalogue import method_name
from diffnaf.runtime.settings import Variant

_FORMAT_VERSION = 1
_MOST_RUNS = 100_000


@dataclass(frozen=True)
class Run:
    subject: str
    views: int
    seed: int
    method: str


@dataclass(frozen=True)
class Plan:
    """`subjects`, `methods` and `refiners` are tables by label, as the file gives them. Paths count from `folder`."""

    folder: Path
    subjects: dict[str, dict[str, Any]]
    methods: dict[str, dict[str, Any]]
    views: list[int]
    refiners: dict[str, dict[str, Any]]
    seeds: list[int]
    reference: str
    size: int | None = None
    seconds: float | None = None
    data_range: float | None = None
    leaky: bool = False

    def runs(self) -> Iterator[Run]:
        return (Run(*choice) for choice in product(self.subjects, self.views, self.seeds, self.methods))

    def options(self, label: str) -> dict[str, Any]:
        """For `reconstruct`, but for the weights."""
        options: dict[str, Any] = {"seconds": self.seconds} | self.methods[label]
        variant = {part.name: options.pop(part.name) for part in fields(Variant) if part.name in options}
        options.pop("weights", None)
        return options | {"variant": Variant(**variant)}


def read_plan(path: Path) -> Plan:
    with naming(path):
        keys = table_of(_readers())(read_toml(path, read_text(path)))
        keys.pop("format_version", None)
        for key in "subjects", "methods", "views":
            if not keys.get(key):
                raise InputError(f"It needs the key {key}. Add it.")
        for label, options in keys["methods"].items():
            options["method"] = method_name(options.get("method", label))
        for label, subject in keys["subjects"].items():
            if ("scan" in subject) == ("volume" in subject):
                raise InputError(f"The subject {label} needs either a scan or a volume to simulate one from.")
        plan = Plan(path.parent, **{"refiners": {}, "seeds": [0], "reference": next(iter(keys["methods"]))} | keys)
        if plan.reference not in plan.methods:
            raise InputError(f"The reference must be one of {', '.join(plan.methods)}.")
        if len(plan.subjects) * len(plan.views) * len(plan.seeds) * len(plan.methods) > _MOST_RUNS:
            raise InputError(f"A study may have up to {_MOST_RUNS} runs. Split it.")
        if len({*plan.views}) < len(plan.views) or len({*plan.seeds}) < len(plan.seeds):
            raise InputError("A view count or a seed stands twice. Remove one.")
        for label in plan.methods:
            plan.options(label)
    return plan


def _readers() -> dict[str, Reader]:
    def from_zero(value: Any) -> int:
        return whole(value, least=0)

    subject: dict[str, Reader] = {
        "scan": text,
        "truth": text,
        "volume": text,
        "layout": one_of("circle", "ring", "arrays"),
    }
    subject |= {"arc": positive, "panels": whole, "photons": positive}
    method: dict[str, Reader] = {
        "method": text,
        "weights": text,
        "iterations": whole,
        "rounds": from_zero,
        "seconds": positive,
    }
    method |= {"fast": flag, "published": flag, "new_views": text, "labels": text}
    method |= {"pseudo_weight": number, "smoothing": number}
    refiner: dict[str, Reader] = {
        "volumes": each(text),
        "validate": each(text),
        "start": text,
        "refiner": one_of("views", "volume"),
    }
    refiner |= {"steps": whole, "scans": whole, "size": whole, "drat": flag, "noise_branch": flag, "diffusion": flag}
    return {
        "format_version": version_up_to(_FORMAT_VERSION),
        "subjects": _labelled(table_of(subject)),
        "methods": _labelled(table_of(method)),
        "refiners": _labelled(table_of(refiner)),
        "views": each(whole),
        "seeds": each(from_zero),
        "reference": text,
        "size": whole,
        "seconds": positive,
        "data_range": positive,
        "leaky": flag,
    }


def _labelled(read: Reader) -> Reader:
    """Tables by label, or a list of labels that need no more."""

    def read_labelled(value: Any) -> dict[str, Any]:
        tables = value if isinstance(value, dict) else {label: {} for label in each(text)(value)}
        for label in tables:
            if not (label[:1].isalnum() and label.isprintable()):  # a spreadsheet would run =, +, - and @
                raise InputError(f"The label {label!r} must begin with a letter or a digit, and be on one line.")
        return {label: read(table) for label, table in tables.items()}

    return read_labelled
