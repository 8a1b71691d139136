"""The part of a report that tells the verdict, and the page that has nothing else."""

from pathlib import PurePath
from typing import Any

import numpy as np

from rlx.core.storage import Folder
from rlx.evaluation.statistics import Estimate
from rlx.report.pages import COLOURS, GREY, Chart, placer, render
from rlx.runs.pilot import pilot_file
from rlx.runs.verdict import Curves, Verdict
from rlx.verdicts.piloting import standing_of
from rlx.verdicts.telling import assumptions, headline

REPORT = "report.html"


def write_report(home: Folder, verdict: Verdict) -> str:
    """Write the verdict's page in its folder, and give its path."""
    home.write(REPORT, verdict_page(home, verdict).encode(errors="replace"))
    return f"{home.location.rstrip('/')}/{REPORT}"


def verdict_page(home: Folder, verdict: Verdict) -> str:
    return render("judged.html", title=PurePath(verdict.dataset).name, judged=verdict_section(home, verdict))


def verdict_section(home: Folder, verdict: Verdict) -> dict[str, Any]:
    pilot = pilot_file(home).read(or_spare=True)
    bounds = {
        each.pick: Estimate(each.gain, (each.gain_low, each.gain_high))
        for each in verdict.candidates
        if each.gain is not None
        and each.gain_low is not None
        and each.gain_high is not None
        and each.verdict != "vetoed"
    }
    return {
        "verdict": verdict,
        "headline": headline(verdict),
        "assumptions": assumptions(verdict),
        "best": verdict.recommended and verdict.candidate(verdict.recommended),
        "pilot": standing_of(pilot) if pilot and pilot.episodes else None,
        "bounds": bounds,
        "place": placer(list(bounds.values()), [0]),
        "paths": {curves.title: _chart(curves) for curves in verdict.paths},
        "responses": {curves.title: _chart(curves) for curves in verdict.responses},
        "colours": {"policy": COLOURS[0], "logged": GREY, "limit": COLOURS[4]},
        "folder": home.location,
    }


def _chart(curves: Curves) -> str:
    chart = Chart(3.6, 1.9)
    with chart.axes() as axes:
        axes.plot(curves.x, np.array(curves.logged, dtype=float), color=GREY, linewidth=1)
        axes.plot(curves.x, curves.policy, color=COLOURS[0], linewidth=1.6)
        for limit in curves.limits:
            axes.axhline(limit, color=COLOURS[4], linestyle="--", linewidth=1)
        axes.set_xlabel(curves.x_label)
        axes.locator_params(nbins=5)
    return chart.uri
