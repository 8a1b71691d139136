"""Reasons to doubt a ranking, in the words that the page and the terminal share."""

from rlx.core.wording import counted
from rlx.runs.results import Run
from rlx.runs.summaries import phases, picks, support

MEANING = (
    "An estimate is a discounted return from the data's start states. It helps to rank policies, but it is not "
    "their score, and it is least reliable where a policy takes actions that the data does not."
)
LIMITS = (
    MEANING,
    "It is discounted, so it does not compare with the data's mean return. For a baseline, estimate a bc run.",
    "The spread over seeds leaves out the estimator's own bias, which may be larger, and differs between policies.",
    "Picking the top of many estimates flatters the one that is picked.",
    "It assumes that the logged observations hold all that the logging controller acted on. If an operator also went "
    "by something that is not logged, every estimate may be wrong, and nothing here would show it.",
)
"""What an estimate cannot tell."""
_MAX_NAMED = 5


def disagreement(runs: list[Run]) -> list[str]:
    """Whether the methods pick different winners among runs on one dataset."""
    chosen = picks(runs)
    if len({run.id for run in chosen.values()}) < 2:
        return []
    return [f"The methods disagree: {', and '.join(f'{name} puts {run.id} first' for name, run in chosen.items())}."]


def straying(runs: list[Run]) -> list[str]:
    shares = [f"{run.id} ({found.unsupported:.0%})" for run in runs if (found := support(run)) and found.high]
    if not shares:
        return []
    rest = f" and {counted(len(shares) - _MAX_NAMED, 'other run')}" if len(shares) > _MAX_NAMED else ""
    return [
        f"The unsupported share is high for {', '.join(shares[:_MAX_NAMED])}{rest}: "
        "the data says little about what such actions do."
    ]


def poor_dynamics(runs: list[Run]) -> list[str]:
    return [fit.doubt for fit in phases(runs) if fit.poor][:1]
