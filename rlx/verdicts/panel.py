"""The judge's own models of the plant. They trained no candidate, and vote only if they pass on held-out episodes."""

import dataclasses
import logging
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlx.core.errors import UserError
from rlx.core.members import choose_device
from rlx.core.storage import Folder
from rlx.core.streams import stream
from rlx.core.wording import counted
from rlx.data.batches.transitions import Transitions
from rlx.data.dataset import Dataset
from rlx.data.ingest.functions import StepFunction
from rlx.data.scaling import fit_units, with_costs
from rlx.data.selection import Split, share_of
from rlx.data.settings import DataSettings
from rlx.dynamics.drift import Stretches
from rlx.dynamics.ensemble import Ensemble
from rlx.training.data import TrainingData
from rlx.training.phase_plan import PhasePlan
from rlx.training.phase_store import PhaseStore
from rlx.verdicts.candidates import Case
from rlx.verdicts.memory import choose_memory
from rlx.verdicts.outside import outside_columns, unmoved_in

log = logging.getLogger("rlx")
FEWEST_TRANSITIONS, FEWEST_VOTERS = 2000, 3
_HELD_OUT, _SAMPLE = 0.2, 10_000
_MOST_DRIFT = {10: 0.8, 50: 0.9}
"""After so many steps, as a share of the error of predicting no change."""
_MOST_ERROR = {"rewards": 0.8, "ends of episodes": 0.75}
"""As a share of their variance."""


@dataclass(frozen=True, kw_only=True)
class Panel:
    ensemble: Ensemble
    data: Transitions
    """The whole log, in the models' units."""
    functions: dict[str, StepFunction]
    outside: np.ndarray
    """Which readings no action moves."""
    voters: np.ndarray
    """Which models passed."""
    checks: tuple[str, ...]
    failure: str | None
    """Why there are too few voters, if there are."""


def stretches(dataset: Dataset, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """The first rows and the lengths of the episodes, with each that is too long cut into equal parts."""
    starts = np.unique(dataset.episode_starts)
    lengths = np.diff(starts)
    parts = -(-lengths // longest)
    numbers = np.arange(parts.sum()) - np.repeat(np.cumsum(parts) - parts, parts)
    firsts = np.repeat(starts[:-1], parts) + numbers * np.repeat(lengths, parts) // np.repeat(parts, parts)
    return firsts, np.diff(firsts, append=len(dataset))


def _split(dataset: Dataset, seed: int) -> Split:
    firsts, lengths = stretches(dataset, min(1000, len(dataset) // 20))
    held = np.zeros(len(firsts), dtype=bool)
    held[stream(seed, "judge/held_out").choice(len(firsts), share_of(len(firsts), _HELD_OUT), replace=False)] = True
    rows = np.repeat(held, lengths)
    return Split(np.flatnonzero(~rows), np.flatnonzero(rows))


def convene(case: Case, home: Folder) -> Panel:
    """Train the models, or find them under `home`, and test them."""
    dataset, seed, memory = case.dataset, case.config.eval.seed, choose_memory(case.dataset)
    bounds = (case.problem.units.action_low, case.problem.units.action_high)
    settings = DataSettings(history=memory.history, previous_actions=memory.previous_actions)
    units = with_costs(fit_units(dataset, settings, (np.array(bounds[0]), np.array(bounds[1])), "none"), dataset)
    config = case.config.replace({
        "env.learned.dynamic_module_type": "hybrid", "env.learned.elites": case.config.env.learned.hybrid.models,
        "train.phase_seed": 2**32 - 1 - seed, "data.held_out": _HELD_OUT, "data.random_share": 1.0,
    })  # fmt: skip
    device = choose_device(config.train.device)
    data = TrainingData(config, dataclasses.replace(case.problem, units=units), device, dataset)
    data.split = _split(dataset, seed)
    ensemble = PhasePlan("d_ope", config).model(units, device)
    PhaseStore(data, {"d_ope": ensemble}, home).advance()

    functions = {}
    try:
        functions = data.functions
    except UserError as error:
        log.warning(f"The judge uses the learned rewards and terminals. {error}")
    outside = outside_columns(dataset, [limit.column for limit in units.limits], memory.history)
    held_out = Transitions(dataset, units, device, data.split.held_out)
    if outside.any():
        outside &= unmoved_in(ensemble, held_out)
    tests = _tests(ensemble, held_out, outside, functions)
    passed = [(errors <= most).cpu().numpy() for _, errors, most in tests]
    voters = np.all(passed, axis=0) if passed else np.ones(ensemble.models, dtype=bool)
    checks = [
        f"{voters.sum()} of the judge's {len(voters)} models passed on held-out episodes, and {FEWEST_VOTERS} must. "
        f"They see {counted(memory.history, 'step')} of readings.",
        *(f"{text} {float(errors.median()):.0%}; a model may have {most:.0%}." for text, errors, most in tests),
    ]
    if outside.any():
        names = np.array(dataset.spaces.observation_names)[outside]
        checks.append(f"No action moves {', '.join(names)} in the log, so replays take those from the log.")
    failed = [text for text, each in zip(checks[1:], passed, strict=False) if not each.all()]
    failure = f"The judge's models do not predict held-out episodes well enough. {' '.join(failed)}"
    return Panel(
        ensemble=ensemble,
        data=Transitions(dataset, units, device),
        functions=functions,
        outside=outside,
        voters=voters,
        checks=tuple(checks),
        failure=failure.strip() if voters.sum() < FEWEST_VOTERS else None,
    )


@torch.no_grad()
def _tests(
    ensemble: Ensemble, held_out: Transitions, outside: np.ndarray, functions: dict[str, StepFunction]
) -> list[tuple[str, Tensor, float]]:
    """For each test, what it measures, each model's error, and the most that is allowed."""
    assert ensemble.payoff
    tests, names = [], np.array(held_out.dataset.spaces.observation_names)[~outside]
    moved = torch.from_numpy(~outside).to(ensemble.ends.device)
    for steps, most in _MOST_DRIFT.items():
        if (stretches := Stretches(ensemble, held_out, steps)) and (found := stretches.errors(~moved)).still[
            moved
        ].any():
            missed = (found.missed - found.noise)[:, moved]
            worst = names[int(missed.mean(dim=0).argmax())]
            text = (
                f"After {steps} steps, their error beyond the plant's noise (largest in {worst}), as a share of that "
                "of predicting no change, is"
            )
            tests.append((text, missed.sum(dim=1).clamp(min=0) / found.still[moved].sum(), most))

    rows = held_out.sample(_SAMPLE, ("observations", "applied_actions", "successors", "rewards", "terminals"))
    features = ensemble.features(rows.observations, rows.applied_actions).expand(ensemble.models, -1, -1)
    readings = ensemble.frames.readings(rows.successors).expand(ensemble.models, -1, -1)
    rewards, _ = ensemble.payoff(features, readings, rows.terminals.expand(ensemble.models, -1))
    for what, key, predicted, logged in (
        ("rewards", "reward_fn", rewards, rows.rewards),
        ("ends of episodes", "done_fn", ensemble.expect(features)[1], rows.terminals),
    ):
        if key not in functions and logged.amax() > logged.amin():
            errors = (predicted - logged).square().mean(dim=1) / logged.var()
            tests.append((f"Their error on the {what}, as a share of the variance, is", errors, _MOST_ERROR[what]))
    return tests
