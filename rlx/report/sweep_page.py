"""The page that `rlx report` writes."""

from collections import Counter, defaultdict
from typing import Any

from rlx.evaluation.statistics import bootstrap_mean
from rlx.report.cautions import LIMITS
from rlx.report.conclusion import conclusion, settings_text
from rlx.report.continual import continual
from rlx.report.findings import Findings
from rlx.report.pages import COLOURS, placer, render
from rlx.report.run_charts import band, curves_chart, effect_chart
from rlx.runs import summaries
from rlx.runs.curves import seed_curves
from rlx.runs.results import RETURN, Run, params_text
from rlx.saved.standings import NORMALIZED, Standing, seed_scores

_MAX_CURVES = 6
_FEW_SEEDS = 5


def sweep_page(findings: Findings, judged: dict[str, Any] | None = None) -> str:
    """`judged` is the section on the folder's verdict, if it has one."""
    sweep, across = findings.sweep, findings.across
    labels = {standing.dataset: standing.label for standing in findings.standings}
    # A scheduler may stop hundreds of runs, which must not bury the few that broke.
    broken_first = sorted(sweep.runs, key=lambda run: run.status not in ("failed", "diverged"))
    return render(
        "sweep.html",
        title=sweep.name,
        sweep=sweep,
        judged=judged,
        active=findings.active,
        counts=Counter(run.status for run in sweep.runs),
        episodes=findings.episodes,
        by_return=sweep.metric in (RETURN, NORMALIZED),
        normalized=sweep.metric == NORMALIZED,
        estimated=sweep.metric in summaries.ESTIMATES,
        limits=LIMITS,
        sections=[_section(findings, standing) for standing in findings.standings],
        across=across,
        across_place=placer([setting.estimate for setting in across.settings] if across else [], []),
        troubles=[(run, labels[run.dataset], reasons) for run in broken_first if (reasons := _reasons(run))],
        settings_text=settings_text,
        params_text=params_text,
    )


def _section(findings: Findings, standing: Standing) -> dict[str, Any]:
    metric, runs = findings.sweep.metric, standing.runs
    scores = [seed_scores(run, metric) for run in runs]
    estimates = [bootstrap_mean(by_seed) if by_seed else None for by_seed in scores]
    effects = {key: effect_chart(key, dimension, runs) for key, dimension in findings.space.items()}
    support = [(run, summaries.support(run)) for run in runs]
    costs = [(run, paid) for run in runs if (paid := summaries.costs(run))]
    return {
        "standing": standing,
        "verdict": conclusion(standing, metric),
        "tone": "good" if standing.firm else "" if standing.best and not standing.little_data else "warning",
        "warnings": findings.warnings(standing),
        "estimates": [(run, made) for run in runs if (made := summaries.estimates(run))],
        "costs": costs,
        "cost_metrics": [metric for metric in summaries.COSTS if any(metric in paid for _, paid in costs)],
        "logged_cost_rate": findings.folders[runs[0].id].record.problem.units.cost_rate,
        "picks": summaries.picks(runs),
        "support": support if any(found for _, found in support) else [],
        "phases": list(summaries.phases(runs).items()),
        "ranking": list(zip(range(1, len(runs) + 1), runs, estimates, scores, strict=True)),
        "place": placer(estimates, [score for by_seed in scores for score in by_seed]),
        "few_seeds": any(1 < len(by_seed) < _FEW_SEEDS for by_seed in scores),
        "effects": {key: uri for key, uri in effects.items() if uri},
        **_curves(findings, standing),
    }


def _curves(findings: Findings, standing: Standing) -> dict[str, Any]:
    metric, leaders = findings.sweep.metric, {c.run.id: c.run for c in standing.contenders}
    begun = [run for run in {**leaders, **{run.id: run for run in standing.runs}}.values() if run.steps]
    # Values on their way to infinity would flatten the other curves.
    shown = ([run for run in begun if run.status != "diverged"] or begun)[:_MAX_CURVES]
    logs = [(run, seed_curves(findings.folders[run.id])) for run in shown]
    drawn = [
        (run, curve, colour)
        for (run, by_seed), colour in zip(logs, COLOURS, strict=False)
        if (curve := band(run, by_seed, metric))
    ]
    if all(len(curve.steps) == 1 for _, curve, _ in drawn):  # the ranking shows those points already
        drawn = []
    level = standing.runs[0].data_return_mean if metric == RETURN else None
    losses, unit = {}, " or ".join(sorted({run.unit for run in standing.runs}))
    for run, by_seed in logs[:1]:
        for name in dict.fromkeys(name for curves in by_seed.values() for name in curves):
            if name.startswith("train/") and (curve := band(run, by_seed, name)) and len(curve.steps) > 1:
                losses[name] = curves_chart([(curve, COLOURS[0])], run.unit, (2.8, 1.8))
    return {
        "curves": curves_chart([entry[1:] for entry in drawn], unit, (5.2, 2.6), level) if drawn else None,
        "unit": unit,
        "continual": [(run, results) for run in shown if (results := continual(findings.folders[run.id]))],
        "legend": [(run, colour) for run, _, colour in drawn],
        "level": level,
        "changed": [run for run in standing.runs if run.changes],
        "leader": shown[0] if shown else None,
        "losses": losses,
    }


def _reasons(run: Run) -> list[tuple[str, list[int]]]:
    """What went wrong, and for which seeds."""
    seeds = defaultdict(list)
    for member in run.members:
        if member.status in ("failed", "diverged", "stopped"):
            unsaid = "interrupted; the same command resumes it" if member.status == "stopped" else "no reason recorded"
            seeds[member.reason or unsaid].append(member.seed)
    return list(seeds.items())
