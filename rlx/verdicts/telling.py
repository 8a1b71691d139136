"""A verdict in the words and the fields that the terminal, the page and Python share."""

import dataclasses
from typing import Any

from rlx.core.storage import Folder
from rlx.core.wording import number
from rlx.runs.verdict import Verdict

_ASSUMED = {
    "models": (
        "The plant still behaves as it did in the log, and the reward says all that you care about.",
        "The log holds all that the controller or the operator acted on. If they also went by something that is not "
        "logged and changes quickly, the models can be wrong together, and nothing here would show it.",
        "The gain is an estimate from models of the log. Only a pilot on the plant confirms it.",
    ),
    "environment": (
        "The environment behaves as the plant does, and its episodes start and are paid as the log's were.",
        "The reward says all that you care about.",
    ),
    "none": (),
}


def assumptions(verdict: Verdict) -> tuple[str, ...]:
    return _ASSUMED[verdict.basis]


def headline(verdict: Verdict) -> str:
    if not verdict.recommended:
        return "Keep the logged controller."
    best, value = verdict.candidate(verdict.recommended), verdict.baseline.value
    return (
        f"{best.pick.name} is likely better than the logged controller: it gains about {number(best.gain)} in an "
        f"episode, with a lower bound of {number(best.gain_low)}, on the log's mean return of {number(value)}."
    )


def verdict_json(verdict: Verdict, home: Folder) -> dict[str, Any]:
    return {
        "verdict": "likely_better" if verdict.recommended else "keep_baseline",
        "summary": " ".join([headline(verdict), *verdict.reasons]),
        "recommended": verdict.recommended and verdict.recommended.to_json(home),
        "shortlist": [pick.to_json(home) for pick in verdict.shortlist],
        "baseline": dataclasses.asdict(verdict.baseline),
        "candidates": [
            {**each.pick.to_json(home), **{key: value for key, value in vars(each).items() if key != "pick"}}
            for each in verdict.candidates
        ],
        "basis": verdict.basis,
        "reasons": verdict.reasons,
        "assumptions": assumptions(verdict),
        "checks": verdict.checks,
        "advice": verdict.advice,
        "folder": home.location,
    }
