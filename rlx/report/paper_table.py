"""A paper's table: datasets by settings, with the mean over seeds and its interval in each cell."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from rlx.core.errors import UserError
from rlx.core.wording import as_text, number
from rlx.runs.results import RETURN, Run, params_text
from rlx.saved.standings import NORMALIZED, dataset_labels, seed_scores

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}


@dataclass(frozen=True, kw_only=True)
class Cell:
    dataset: str
    setting: str
    metric: str
    mean: float | None
    """None unless every seed finished, since a mean without those that diverged would flatter the setting."""
    margin: float | None
    """Half of the 95% t interval over seeds."""
    seeds: int
    status: str

    @property
    def text(self) -> str:
        if self.mean is None:
            return self.status
        return number(self.mean) + ("" if self.margin is None else f" ± {number(self.margin)}")


def shared_metric(runs: Sequence[Run]) -> str:
    """The normalised score if every finished run has one, and otherwise the return."""
    finished = [run for run in runs if run.status == "finished"]
    metric = next((name for name in (NORMALIZED, RETURN) if all(seed_scores(run, name) for run in finished)), None)
    if not finished or metric is None:
        raise UserError("Tables and figures need finished runs, each with real returns. Give them an environment.")
    return metric


def margin(scores: np.ndarray) -> np.ndarray:
    """Half of the 95% t interval of the mean over the last axis, which holds at least two seeds."""
    count = scores.shape[-1]
    return stdtrit(count - 1, 0.975) * scores.std(axis=-1, ddof=1) / count**0.5


def cells_of(runs: Sequence[Run]) -> list[Cell]:
    """Every setting has a column, since the best of several, picked by these same scores, would be biased upward."""
    metric = shared_metric(runs)
    labels, cells = dataset_labels(list(dict.fromkeys(run.dataset for run in runs))), {}
    for run in runs:
        scores = seed_scores(run, metric) if run.status == "finished" else []
        place, count = (labels[run.dataset], setting_label(run, runs)), len(scores)
        if place in cells:
            raise UserError(
                f"Two runs are {place[1]} on {place[0]}, and one is {run.run_dir}. Name one sweep's folder."
            )
        cells[place] = Cell(
            dataset=place[0],
            setting=place[1],
            metric=metric,
            mean=float(np.mean(scores)) if scores else None,
            margin=float(margin(np.array(scores))) if count > 1 else None,
            seeds=len(run.members),
            status=run.status,
        )
    return [cells[place] for place in sorted(cells)]


def setting_label(run: Run, runs: Sequence[Run]) -> str:
    """The algorithm, and the values that tell this run from that algorithm's others on the same dataset."""
    rivals = [each for each in runs if (each.algorithm, each.dataset) == (run.algorithm, run.dataset)]
    varied = {key: value for key, value in run.params.items() if any(each.params.get(key) != value for each in rivals)}
    varied.pop("model.model_name", None)
    named = [params_text(varied)] if varied else [run.id] if len(rivals) > 1 and not run.params else []
    return " ".join([run.algorithm, *named])


def written(cells: Sequence[Cell], form: str) -> str:
    """`csv` has a row for each cell, with its numbers apart."""
    if form == "csv":
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        writer.writerow(["dataset", "setting", "metric", "mean", "low", "high", "seeds", "status"])
        for cell in cells:
            ends = [None if cell.mean is None or cell.margin is None else cell.mean + s * cell.margin for s in (-1, 1)]
            labels = as_text(cell.dataset), as_text(cell.setting), cell.metric
            writer.writerow([*labels, cell.mean, *ends, cell.seeds, cell.status])
        return text.getvalue().rstrip("\n")
    texts, settings = {(c.dataset, c.setting): c.text for c in cells}, sorted({cell.setting for cell in cells})
    rows = [["Normalised score" if cells[0].metric == NORMALIZED else "Return", *settings]]
    for dataset in dict.fromkeys(cell.dataset for cell in cells):
        rows.append([dataset, *(texts.get((dataset, setting), "") for setting in settings)])
    if form == "markdown":
        head, *body = (
            "| " + " | ".join(re.sub(r"[\\|*_`<>\[\]&]", r"\\\g<0>", text) for text in row) + " |" for row in rows
        )
        return "\n".join([head, "|---|" + "--:|" * len(settings), *body])
    head, *body = (" & ".join(map(_in_latex, row)) + r" \\" for row in rows)
    begin = rf"\begin{{tabular}}{{l{'r' * len(settings)}}}"
    return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}"])


def _in_latex(text: str) -> str:
    escaped = re.sub(r"[\\~^±&%$#_{}]", lambda found: _LATEX.get(found[0], f"\\{found[0]}"), text)
    return re.sub(r"^[\[*]", r"{\g<0>}", escaped)  # which would belong to the line break before it
