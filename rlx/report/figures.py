"""A paper's figure as files: each dataset's learning curves, with a line for each setting."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlx.core.errors import UserError
from rlx.core.storage import Folder
from rlx.report.pages import COLOURS, GREY
from rlx.report.paper_table import margin, setting_label, shared_metric
from rlx.report.run_charts import band
from rlx.runs.curves import seed_curves
from rlx.runs.results import RETURN, Run
from rlx.runs.run_folder import RunFolder
from rlx.saved.standings import dataset_labels

_DASHES = ("-", "--", "-.")
_MOST_PANELS = 36
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def write_figures(found: Sequence[tuple[RunFolder, Run]], target: Folder) -> list[str]:
    """Write `curves` as PDF, SVG and PNG, and return their paths. Runs that did not finish are left out."""
    runs = [run for _, run in found]
    metric, titles = shared_metric(runs), dataset_labels(sorted({run.dataset for run in runs}))
    lines = [(folder, run, setting_label(run, runs)) for folder, run in found if run.status == "finished"]
    settings, looks = sorted({label for *_, label in lines}), [(c, dash) for dash in _DASHES for c in COLOURS]
    if len(settings) > len(looks) or len(titles) > _MOST_PANELS:
        raise UserError(
            f"A figure shows at most {len(looks)} settings on {_MOST_PANELS} datasets, and these are {len(settings)} "
            f"on {len(titles)}. Name the folders of the runs to show, or draw from rlx.load_curves."
        )
    columns = min(len(titles), 3)
    rows, legend_columns = math.ceil(len(titles) / columns), columns * (2 if max(map(len, settings)) < 16 else 1)
    size = (3.3 * columns, 2.4 * rows + 0.2 * math.ceil((len(settings) + 1) / legend_columns))
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure, handles = Figure(figsize=size, layout="constrained"), {}
        for place, (dataset, title) in enumerate(titles.items(), start=1):
            axes = figure.add_subplot(rows, columns, place, title=_printable(title))
            for folder, run, label in (line for line in lines if line[1].dataset == dataset):
                if curve := band(run, seed_curves(folder), metric):
                    handles[label] = _draw(axes, curve.steps, curve.values, *looks[settings.index(label)])
            first = next(run for run in runs if run.dataset == dataset)
            if metric == RETURN and first.data_return_mean is not None:
                handles["logged data"] = axes.axhline(first.data_return_mean, color=GREY, linestyle=":")
            axes.set_xlabel("Updates" if first.unit == "updates" else "Environment steps")
            axes.set_ylabel("Return" if metric == RETURN else "Normalised score")
            axes.set_xlim(left=0)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        names = sorted(handles, key=lambda name: (name not in settings, name))
        shown = [handles[name] for name in names], [_printable(name) for name in names]
        figure.legend(*shown, loc="outside lower center", ncols=legend_columns)
        for form in ("pdf", "svg", "png"):
            figure.savefig(image := io.BytesIO(), format=form, dpi=200, bbox_inches="tight")
            target.write(f"curves.{form}", image.getvalue())
    return [f"{target}/curves.{form}" for form in ("pdf", "svg", "png")]


def _draw(axes: Any, steps: Any, values: Any, colour: str, dashes: str) -> Any:
    """The mean over seeds, in the band of its 95% t interval."""
    mean = values.mean(axis=1)
    if values.shape[1] > 1:
        low, high = mean - margin(values), mean + margin(values)
        if len(steps) == 1:
            axes.vlines(steps, low, high, color=colour, alpha=0.3, linewidth=5)
        axes.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
    return axes.plot(steps, mean, dashes, color=colour, marker="o" if len(steps) < 9 else "", markersize=3)[0]


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
