"""Scoring saved runs again, on episodes that had no part in choosing them."""

import logging
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlx.config.loading import build_config
from rlx.core.errors import ConfigError, Untrusted, UserError
from rlx.core.imports import code_scope
from rlx.runs.fresh import store_fresh
from rlx.runs.run_folder import RunFolder
from rlx.saved.scoring import evaluate

_FEWEST_EPISODES = 30
log = logging.getLogger("rlx")


@dataclass(frozen=True)
class Fresh:
    returns: np.ndarray
    """[seed, episode]"""
    normalized_score: float | None
    env: str

    @property
    def return_mean(self) -> float:
        return float(self.returns.mean())


class FreshEpisodes:
    """The same new start states for every run of a sweep."""

    def __init__(self, runs: list[RunFolder], overrides: Mapping[str, Any]) -> None:
        if others := [key for key in overrides if not key.startswith(("eval.", "env.", "imports"))]:
            raise ConfigError(f"rlx report takes only the keys under eval and env, not {others[0]}.")
        used = {run.record.config["eval.seed"] for run in runs}
        episodes = max([_FEWEST_EPISODES, *(run.record.config["eval.n_eval_episodes"] for run in runs)])
        self.overrides = {key: value for key, value in overrides.items() if key != "imports"}
        self._keys = {"eval.seed": min(set(range(len(used) + 1)) - used), "eval.n_eval_episodes": episodes, **overrides}
        self.settings = build_config(self._keys).eval
        if self.settings.seed in used:
            raise ConfigError(
                f"Training was scored with eval.seed={self.settings.seed}, so those episodes are not fresh. "
                "Choose another, or leave it out."
            )

    @property
    def as_trained(self) -> bool:
        """Whether the episodes are of the task that the sweep was ranked on, so that they may choose its best run."""
        return bool(self.settings.n_eval_episodes) and self.overrides.keys() <= {"eval.seed", "eval.n_eval_episodes"}

    def score(self, run: RunFolder) -> Fresh | str:
        """The run's returns, or why there are none."""
        off = run.record.problem.rollouts_off
        if self.settings.n_eval_episodes == 0:
            return "eval.n_eval_episodes is 0."
        if off and not self.overrides:
            return off
        try:
            with code_scope():
                result = evaluate(run, self._keys)
        except Untrusted:
            raise
        except UserError as error:
            return str(error)
        members = result["members"]
        if broken := [member["seed"] for member in members if member["value"] is None]:
            return f"the returns of seed {broken[0]} were not finite."
        normalized = [member["normalized_score"] for member in members]
        returns = np.array([member["returns"] for member in members])
        if self.as_trained:
            store_fresh(run, returns.mean(axis=1).tolist())
        log.info(f"{run.id}: mean return {returns.mean():,.1f} on {returns.shape[1]:,} fresh episodes.")
        return Fresh(returns, None if None in normalized else statistics.fmean(normalized), result["env"])
