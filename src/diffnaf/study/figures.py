"""A study's figures."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from diffnaf.io.files import remove, replacing
from diffnaf.study.plan import Plan, Run
from diffnaf.study.records import Record
from diffnaf.study.tables import LEAKY, Results

_MOST_SUBJECTS_SHOWN = 6
_ERROR_RANGE = 0.15  # of the data range
_STYLES = ("-", "--", ":")

Line = tuple[ArrayLike, ArrayLike]


def draw_figures(plan: Plan, results: Results, folder: Path) -> list[Path]:
    """Those that the study has something to show in."""
    paths = [folder / f"{name}.png" for name in ("slices", "time", "views", "rounds", "new_views")]
    for path in paths:
        remove(path)

    def records(method: str, views: int) -> list[Record]:
        return [record for run, record in results.items() if (run.method, run.views) == (method, views)]

    def over_rounds(method: str, views: int) -> Line | None:
        scores = np.mean([record.rounds for record in records(method, views)], 0)
        return (range(len(scores)), scores) if len(scores) > 1 else None

    def over_views(method: str, _: int) -> Line:
        counts = sorted(plan.views)
        return counts, [float(np.mean([record.psnr for record in records(method, views)])) for views in counts]

    with matplotlib.rc_context({"text.parse_math": False}):  # labels are text
        _lines(plan, plan.views, lambda *at: _over_time(records(*at)), "Seconds", folder / "time.png")
        _lines(plan, plan.views, over_rounds, "Rounds", folder / "rounds.png")
        _lines(plan, [0], over_views, "Views", folder / "views.png")
        shown = [(subject, plan.views[0], plan.seeds[0]) for subject in list(plan.subjects)[:_MOST_SUBJECTS_SHOWN]]
        _slices(plan, [{method: results[Run(*case, method)] for method in plan.methods} for case in shown], folder)
        _new_views(plan, {method: results[Run(*shown[0], method)] for method in plan.methods}, folder)
    return [path for path in paths if path.exists()]


def _over_time(records: Sequence[Record]) -> Line:
    """The mean over runs, from the time at which all have a volume."""
    curves = [np.transpose(record.curve) for record in records]
    if not any(record.rounds for record in records):  # only a field can be stopped at any time
        return tuple(np.mean([curve[:, -1:] for curve in curves], 0))
    times = np.linspace(max(curve[0, 0] for curve in curves), max(curve[0, -1] for curve in curves), 40)
    return times.tolist(), np.mean([np.interp(times, *curve) for curve in curves], 0)


@contextmanager
def _figure(plan: Plan, width: float, height: float, path: Path) -> Iterator[Figure]:
    figure = Figure((width, height), layout="constrained")
    if plan.leaky:
        figure.suptitle(LEAKY, color="red")
    yield figure
    with replacing(path) as draft:
        figure.savefig(draft, dpi=90)


def _lines(plan: Plan, panels: Sequence[int], line: Callable[[str, int], Line | None], across: str, path: Path) -> None:
    """A panel for each view count; 0 stands for all of them."""
    if not any(line(method, panels[0]) for method in plan.methods):
        return
    with _figure(plan, 4.5 * len(panels) + 2.5, 4.2, path) as figure:
        for views, axes in zip(panels, figure.subplots(1, len(panels), squeeze=False, sharey=True)[0], strict=True):
            for number, method in enumerate(plan.methods):
                if points := line(method, views):
                    style = _STYLES[number // 10 % len(_STYLES)]
                    axes.plot(*points, f"o{style}", color=f"C{number}", markevery=[-1], label=method)
            axes.set(title=f"{views} views" if views else "", xlabel=across, ylabel="Mean PSNR (dB)")
            axes.locator_params("x", integer=True)
            axes.grid(alpha=0.3)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")


def _slices(plan: Plan, subjects: Sequence[dict[str, Record]], folder: Path) -> None:
    """For each subject, a row of middle slices and a row of their errors."""
    columns = len(plan.methods) + 1
    with _figure(plan, 1.7 * columns, 3.5 * len(subjects), folder / "slices.png") as figure:
        sheet = figure.subplots(2 * len(subjects), columns, subplot_kw={"xticks": [], "yticks": []})
        for name, records, (top, bottom) in zip(plan.subjects, subjects, sheet.reshape(-1, 2, columns), strict=False):
            first = next(iter(records.values()))
            truth, reach = np.subtract(first.slices[0], first.slices[1]), _ERROR_RANGE * first.data_range
            top[0].imshow(truth, "gray", vmin=0, vmax=truth.max())
            top[0].set(title=f"{name}: truth")
            bottom[0].axis("off")
            bottom[0].text(0, 0.5, f"Errors, from blue\n{-reach:.2g} to red {reach:.2g}")
            for (method, record), above, below in zip(records.items(), top[1:], bottom[1:], strict=True):
                above.imshow(record.slices[0], "gray", vmin=0, vmax=truth.max())
                above.set_title(f"{method}\n{record.psnr:.2f} dB", fontsize=9)
                below.imshow(record.slices[1], "RdBu_r", vmin=-reach, vmax=reach)


def _new_views(plan: Plan, records: dict[str, Record], folder: Path) -> None:
    """For each method with DRPR, a new view's error before and after it, and the RMS of each round's."""
    records = {method: record for method, record in records.items() if record.view_errors}
    if not records:
        return
    with _figure(plan, 11, 2.6 * len(records), folder / "new_views.png") as figure:
        for (method, record), row in zip(records.items(), figure.subplots(len(records), 4, squeeze=False), strict=True):
            reach = 3 * record.view_errors[0][0]
            row[0].imshow(record.view_images[0], "gray")
            for axes, image in zip(row[1:3], record.view_images[1:], strict=True):
                axes.imshow(image, "RdBu_r", vmin=-reach, vmax=reach)
            for axes, title in zip(row, (f"{method}: a new view", "Error before DRPR", "Error after"), strict=False):
                axes.set(title=title, xticks=[], yticks=[])
            rounds = range(1, len(record.view_errors) + 1)
            row[3].plot(rounds, record.view_errors, "o-", label=["Before", "After"])
            row[3].set(xlabel="Round", ylabel="RMS error", xticks=rounds)
            row[3].legend()
