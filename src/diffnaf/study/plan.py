"""A study's TOML file."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from diffnaf.core.errors import InputError
from diffnaf.io.files import naming
from diffnaf.io.text import read_text
from diffnaf.io.toml_file import (
    AnyCase,
    Each,
    Flag,
    FromZero,
    Number,
    Positive,
    Table,
    Text,
    Whole,
    listed,
    version_up_to,
)
from diffnaf.methods.catalogue import METHODS, method_name
from diffnaf.runtime.settings import Variant

log = logging.getLogger(__name__)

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
        options = dict(self.methods[label])
        if self.seconds is not None and "seconds" in METHODS[options["method"]].options:
            options.setdefault("seconds", self.seconds)
        variant = {part.name: options.pop(part.name) for part in fields(Variant) if part.name in options}
        options.pop("weights", None)
        return options | {"variant": Variant(**variant)}


def read_plan(path: Path) -> Plan:
    with naming(path):
        study = _Study.read(path, read_text(path))
        methods = {label: _method(label, keys) for label, keys in study.methods.items()}
        return Plan(
            path.parent,
            subjects={label: keys.stated() for label, keys in study.subjects.items()},
            methods=methods,
            refiners={
                label: keys.model_dump(by_alias=True, exclude_unset=True) for label, keys in study.refiners.items()
            },
            reference=study.reference or next(iter(methods)),
            **study.model_dump(include={"views", "seeds", "size", "seconds", "data_range", "leaky"}),
        )


def _method(label: str, keys: "_Method") -> dict[str, Any]:
    """Without the keys that it ignores, which files of this version may have. Weights are refused when it is run."""
    name = method_name(keys.method or label)
    Variant(**keys.model_dump(include={part.name for part in fields(Variant)}, exclude_unset=True))  # checks them
    ignored = keys.model_fields_set - METHODS[name].options - {"method", "fast", "weights"}
    if ignored:
        log.info("The method %s takes no %s, which is left out.", label, " or ".join(sorted(ignored)))
    return {key: value for key, value in keys.stated().items() if key not in ignored} | {"method": name}


def _by_label(value: Any) -> dict[str, Any]:
    """Tables by label, or a list of labels that need no more."""
    tables = value if isinstance(value, dict) else {str(label).strip(): {} for label in listed(value)}
    for label in tables:
        if not (label[:1].isalnum() and label.isprintable()):  # a spreadsheet would run =, +, - and @
            raise InputError(f"The label {label!r} must begin with a letter or a digit, and be on one line.")
    return tables


class _Subject(Table):
    scan: Text | None = None
    truth: Text | None = None
    volume: Text | None = None
    layout: Annotated[Literal["circle", "ring", "arrays"], AnyCase] | None = None
    arc: Positive | None = None
    panels: Whole | None = None
    photons: Positive | None = None

    @model_validator(mode="after")
    def _has_views(self) -> Self:
        if (self.scan is None) == (self.volume is None):
            raise InputError("It needs either a scan or a volume to simulate one from.")
        return self


class _Method(Table):
    method: Text | None = None
    weights: Text | None = None
    iterations: Whole | None = None
    rounds: FromZero | None = None
    seconds: Positive | None = None
    fast: Flag | None = None
    published: Flag | None = None
    new_views: Text | None = None
    labels: Text | None = None
    pseudo_weight: Number | None = None
    smoothing: Number | None = None


class _Refiner(Table):
    volumes: Each[Text] | None = None
    set_aside: Each[Text] | None = Field(None, alias="validate")  # pydantic has a method of that name
    start: Text | None = None
    refiner: Annotated[Literal["views", "volume"], AnyCase] | None = None
    steps: Whole | None = None
    scans: Whole | None = None
    size: Whole | None = None
    drat: Flag | None = None
    noise_branch: Flag | None = None
    diffusion: Flag | None = None


class _Study(Table):
    format_version: Annotated[Whole, version_up_to(_FORMAT_VERSION)] = _FORMAT_VERSION
    subjects: Annotated[dict[str, _Subject], Field(min_length=1), BeforeValidator(_by_label)]
    methods: Annotated[dict[str, _Method], Field(min_length=1), BeforeValidator(_by_label)]
    refiners: Annotated[dict[str, _Refiner], BeforeValidator(_by_label)] = Field(default_factory=dict)
    views: Each[Whole]
    seeds: Each[FromZero] = Field(default_factory=lambda: [0])
    reference: Text | None = None
    size: Whole | None = None
    seconds: Positive | None = None
    data_range: Positive | None = None
    leaky: Flag = False

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        if self.reference not in (None, *self.methods):
            raise InputError(f"The reference must be one of {', '.join(self.methods)}.")
        if len(self.subjects) * len(self.views) * len(self.seeds) * len(self.methods) > _MOST_RUNS:
            raise InputError(f"A study may have up to {_MOST_RUNS} runs. Split it.")
        if len({*self.views}) < len(self.views) or len({*self.seeds}) < len(self.seeds):
            raise InputError("A view count or a seed stands twice. Remove one.")
        return self
