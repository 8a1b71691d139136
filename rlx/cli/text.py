"""Results as plain text."""

import datetime
import shlex
import shutil
import sys
import textwrap
from pathlib import Path
from typing import Any

from rlx.core.storage import open_folder
from rlx.core.wording import counted, number, table
from rlx.report import cautions
from rlx.report.cautions import MEANING
from rlx.report.continual import continual
from rlx.runs import summaries
from rlx.runs.results import RETURN, Run, Sweep, params_text
from rlx.runs.run_folder import RunFolder

_COLUMNS = {
    "return": RETURN,
    "normalised": "eval/normalized_score",
    **{metric.removeprefix("eval/"): metric for metric in summaries.ESTIMATES},
    **{
        metric.removeprefix("eval/").replace("_cost", " cost").replace("_rate", " rate"): metric
        for metric in summaries.COSTS
    },
    "action gap": "support/action_gap",
    "unsupported": "support/unsupported",
}


def run_text(run: Run) -> str:
    shown = {name: metric for name, metric in _COLUMNS.items() if any(metric in m.metrics for m in run.members)}
    rows = [(m.seed, m.status, *map(m.metrics.get, shown.values()), m.reason or "") for m in run.members]
    lines = [table(("seed", "status", *shown, ""), rows), ""]
    if run.score is not None:
        data = "" if run.data_return_mean is None else f"; the data's is {number(run.data_return_mean)}"
        lines.append(f"Mean return {run.score_text}{data}.")
    lines += _continual_lines(run)
    lines += [f"Mean estimate by {metric}: {estimate.text}." for metric, estimate in summaries.estimates(run).items()]
    lines += [f"Phase {fit.name}: {fit.text}." for fit in summaries.phases([run])]
    lines += _caution_lines([run])
    # A planner, or a schedule without an agent, reaches its last step with no update, and so logs no loss.
    learned = any(m.status == "diverged" or any(name.startswith("train/") for name in m.metrics) for m in run.members)
    rate = f", {run.updates_per_second:,.0f} member-{run.unit} a second" if run.updates_per_second else ""
    work = f"{run.steps:,} {run.unit}{rate}. " if learned or run.unit == "steps" or run.status != "finished" else ""
    lines.append(f"{work}The run is in {run.run_dir}")
    return "\n".join([*lines, *mlflow_lines(run.mlflow, run.run_dir)])


def _continual_lines(run: Run) -> list[str]:
    if not (results := continual(RunFolder(open_folder(run.run_dir)))):
        return []
    header = ("", *(f"experience {index}" for index in range(len(results.experiences))))
    matrix = table(header, [(stage, *row) for stage, row in zip(results.stages, results.matrix, strict=True)])
    measures = ", ".join(f"{name} {text}" for name, text in results.measures_text.items())
    return ["", matrix, "", *([f"{measures.capitalize()}."] if measures else [])]


def sweep_text(sweep: Sweep) -> str:
    lines, estimated = [], sweep.metric in summaries.ESTIMATES
    for dataset, runs in _by_dataset(sweep.runs).items():
        ranked_by = f"by {sweep.metric} ± standard error"
        data = (
            ""
            if any(map(summaries.estimates, runs)) or estimated or runs[0].data_return_mean is None
            else f" (mean return {number(runs[0].data_return_mean)})"
        )
        lines += [f"{dataset}{data}, {ranked_by}:", _ranking(runs, sweep.metric), ""]
    lines += [*sweep.unreadable.values(), *trouble_lines(sweep.runs)]
    for run in sweep.top_by_dataset.values():
        place = (
            "Top estimate (not a recommendation)"
            if estimated
            else "Top score"
            if summaries.little_data(run)
            else "Best run"
        )
        lines.append(f"{place}: {run.run_dir}")
    return "\n".join([*lines, *mlflow_lines(sweep.mlflow, sweep.sweep_dir)])


def _ranking(runs: list[Run], metric: str) -> str:
    made = [summaries.estimates(run) for run in runs]
    others = [name for name in summaries.ESTIMATES if name != metric and any(name in by_metric for by_metric in made)]
    rows, strays = [], ["unsupported"] if any(map(summaries.support, runs)) else []
    costs = [name for name in summaries.COSTS if any(name in summaries.costs(run) for run in runs)][:1]
    for rank, (run, by_metric) in enumerate(zip(runs, made, strict=True), start=1):
        estimates = [by_metric[name].text if name in by_metric else None for name in others]
        support, paid = summaries.support(run), map(summaries.costs(run).get, costs)
        shares = [support and f"{support.unsupported:.0%}" for _ in strays]
        rows.append((rank, run.id, run.status, run.score_text, *estimates, *paid, *shares, run.params_text))
    score = metric if metric in summaries.ESTIMATES else "score"
    return table(("rank", "run", "status", score, *others, *costs, *strays, "settings"), rows)


def _by_dataset(runs: list[Run]) -> dict[str, list[Run]]:
    names = dict.fromkeys(run.dataset for run in runs)
    return {name: [run for run in runs if run.dataset == name] for name in names}


def _caution_lines(runs: list[Run]) -> list[str]:
    sentences = []
    for rivals in _by_dataset(runs).values():
        sentences += [*cautions.disagreement(rivals), *cautions.straying(rivals), *cautions.poor_dynamics(rivals)]
        sentences += filter(None, [summaries.little_data(rivals[0])])
    if any(map(summaries.estimates, runs)):
        sentences.append(f"{MEANING} `rlx report` says more.")
    return [wrapped(sentence) for sentence in dict.fromkeys(sentences)]


def wrapped(text: str) -> str:
    return textwrap.fill(text, 110, break_on_hyphens=False, break_long_words=False)


def trouble_lines(runs: list[Run]) -> list[str]:
    """What broke, and the reasons to doubt the scores of the rest."""
    troubled = [(run, member) for run in runs for member in run.members if member.status in ("failed", "diverged")]
    broken = dict.fromkeys(f"{run.id} {member.status}: {member.reason}" for run, member in troubled)
    return [*broken, *_caution_lines(runs)]


def plan_text(plan: dict[str, Any]) -> str:
    estimate, rows = (
        plan["estimate"],
        [(run["id"], list(run["seeds"]), params_text(run["params"])) for run in plan["runs"]],
    )
    size = estimate["members_per_trial"]
    wall, work = (datetime.timedelta(seconds=round(estimate[key])) for key in ("seconds", "trial_seconds"))
    return "\n".join([
        table(("run", "seeds", "settings"), rows),
        "",
        f"{counted(len(plan['runs']), 'run')} in {counted(len(plan['trials']), 'trial')}. Every setting is valid.",
        f"Time without early stops: {work} of trials, about {wall} here with {estimate['trials_at_once']} at once.",
        f"Memory: up to {estimate['memory_bytes'] / 1e6:,.0f} MB for a trial, "
        f"and {estimate['dataset_bytes'] / 1e6:,.0f} MB of data shared on each node.",
        *([f"members_per_trial: {size} suits this machine's free memory and processors."] if size else []),
    ])  # fmt: skip


def mlflow_lines(mlflow: dict[str, str | None], folder: str) -> list[str]:
    uri = mlflow.get("tracking_uri")
    if not uri:
        return []
    if mlflow["error"]:
        return [f"Tracking is behind ({mlflow['error']}).", f"To catch up: {shlex.join(['rlx', 'sync', folder])}"]
    if uri.startswith("http"):
        return [f"MLflow UI: {uri.rstrip('/')}/{mlflow['page']}"]
    if not uri.startswith("sqlite:"):
        return [f"In MLflow at {uri}, it is the run {mlflow['parent_run_id']}."]
    program = "mlflow" if shutil.which("mlflow") else str(Path(sys.executable).with_name("mlflow"))
    return [f"MLflow UI: {shlex.join([program, 'ui', '--backend-store-uri', uri])}"]
