"""A study's results as CSV, Markdown and a page."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

import numpy as np
from PIL import Image
from scipy import stats

from diffnaf.io.files import replacing
from diffnaf.report.page import picture, write_page
from diffnaf.study.plan import Plan, Run
from diffnaf.study.records import Record

Results = Mapping[Run, Record]
LEAKY = "LEAKY: refiners may have been trained on the subjects."
_COLUMNS = ("psnr", "ssim", "data_range", "withheld_rmse", "seconds", "peak_gb", "still_improving")


def write_csv(plan: Plan, results: Results, folder: Path) -> None:
    """runs.csv has a row for each run, and curves.csv one for each point of its quality over time."""
    runs = [asdict(run) | {name: getattr(record, name) for name in _COLUMNS} for run, record in results.items()]
    curves = [
        asdict(run) | {"seconds": seconds, "psnr": score}
        for run, record in results.items()
        for seconds, score in record.curve
    ]
    for name, rows in ("runs.csv", runs), ("curves.csv", curves):
        with replacing(folder / name) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, [*rows[0], "leaky"])
            writer.writeheader()
            for row in rows:
                writer.writerow(
                    {k: f"{v:.5g}" if isinstance(v, float) else v for k, v in row.items()} | {"leaky": plan.leaky}
                )


def write_tables(plan: Plan, results: Results, remarks: Sequence[str], figures: Sequence[Path], folder: Path) -> None:
    """table.md, and study.html with the figures too."""
    remarks = [
        f"PSNR in dB, with a data range of {plan.data_range or 'the truth itself'}. "
        f"The difference from {plan.reference} is paired by subject, with its 95 % interval by Student's t.",
        "A * marks a run that gained over 0.2 dB in the last third of its time.",
        *remarks,
    ]
    tables, lines = [list(_table(plan, results, views)) for views in plan.views], list(map(_escaped, remarks))
    for heading, *rows in tables:
        lines += [
            "",
            *([f"**{LEAKY}**", ""] if plan.leaky else []),
            *map(_row, [heading, ["---"] * len(heading), *rows]),
        ]
    with replacing(folder / "table.md") as draft:
        draft.write_text("\n".join(lines) + "\n", "utf-8")
    pictures = {path.stem.replace("_", " ").capitalize(): picture(Image.open(path)) for path in figures}
    content = {"remarks": remarks, "warning": plan.leaky and LEAKY, "tables": tables, "figures": pictures}
    write_page("comparison.html", folder / "study.html", title="A study", **content)


def paired_difference(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float | None]:
    """The mean difference, and half the width of its 95 % interval."""
    differences = np.subtract(ours, theirs)
    if len(differences) < 2:
        return float(differences[0]), None
    return float(differences.mean()), float(stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences))


def _table(plan: Plan, results: Results, views: int) -> Iterator[list[str]]:
    def by_subject(method: str) -> list[list[Record]]:
        return [[results[Run(subject, views, seed, method)] for seed in plan.seeds] for subject in plan.subjects]

    def scores(method: str) -> list[float]:
        return [fmean(record.psnr for record in seeds) for seeds in by_subject(method)]

    def mean(method: str, name: str, form: str) -> str:
        known = [
            value for seeds in by_subject(method) for record in seeds if (value := getattr(record, name)) is not None
        ]
        return format(fmean(known), form) if known else ""

    more = {"SSIM": ("ssim", ".3f"), "Withheld RMSE": ("withheld_rmse", ".4f")}
    more |= {"Seconds": ("seconds", ".0f"), "GB": ("peak_gb", ".1f")}
    more = {title: how for title, how in more.items() if mean(plan.reference, *how)}
    heading = [f"{views} views", *plan.subjects, "Mean", "Difference", *more]
    yield heading
    for method in plan.methods:
        marks = ["*" * any(record.still_improving for record in seeds) for seeds in by_subject(method)]
        difference, reach = paired_difference(scores(method), scores(plan.reference))
        compared = f"{difference:+.2f}" + ("" if reach is None else f" ± {reach:.2f}")
        cells = [f"{score:.2f}{mark}" for score, mark in zip(scores(method), marks, strict=True)]
        cells += [f"{fmean(scores(method)):.2f}", "" if method == plan.reference else compared]
        yield [method, *cells, *(mean(method, *how) for how in more.values())]


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#$~])", r"\\\1", text)
