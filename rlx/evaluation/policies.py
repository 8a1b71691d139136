"""An algorithm's actor, wrapped to take and give the data's own units."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rlx.algorithms.base import Algorithm, Cues
from rlx.core.errors import DataError
from rlx.core.streams import stream
from rlx.data.batches.history import History
from rlx.data.units import Units
from rlx.evaluation.in_units import Scaling
from rlx.evaluation.scoring import Episodes, Scorer
from rlx.evaluation.settings import EvalSettings

PHASE = "phase/"
"""Starts the names of a phase's tensors in a member's checkpoint."""
ONLINE = "online/"
"""Likewise, of those that only an online loop needs."""
_OTHER_ROWS = (
    "This policy keeps a history for each row, so the rows are episodes side by side. "
    "Call reset() before giving it another number of them."
)


class _Draws:
    """A policy's noise. Each episode has a stream of its own, so none depends on how long an earlier one lasted."""

    def __init__(self, seed: int) -> None:
        self._seed, self._episodes = seed, 0
        self._generator: np.random.Generator | None = None

    def end_episode(self) -> None:
        self._generator = None

    def normal(self, rows: int, size: int) -> np.ndarray:
        if self._generator is None:
            self._generator, self._episodes = stream(self._seed, "acting", self._episodes), self._episodes + 1
        return self._generator.standard_normal((rows, size), dtype=np.float32)


class StackPolicy:
    """All members' policies at once."""

    def __init__(self, algorithm: Algorithm, units: Units, device: torch.device, models: Mapping[str, Any]) -> None:
        self.algorithm, self.units, self.device, self.models = algorithm, units, device, models
        used = ("vae_s", *(algorithm.phases if algorithm.plans else ()))
        self.carried = {name: model for name, model in models.items() if name in used}
        """The phases' models that a policy uses, and that its checkpoint therefore holds."""
        self.trained = not self.carried
        """Whether those have their weights."""
        self.scaling, self._history = Scaling(units), History(units.history)
        self.last_answer: np.ndarray | None = None
        """Kept only if the networks see previous actions, or the algorithm has memory."""
        self._draws, self._rows = _Draws(0), 0
        self._rewards: np.ndarray | None = None
        self._last_before: np.ndarray | None = None

    def carried_state(self) -> dict[str, torch.Tensor]:
        return {f"{PHASE}{name}.{k}": v for name, model in self.carried.items() for k, v in model.state().items()}

    def reset(self, seed: int | None = None) -> None:
        """With a `seed`, the noise starts over from it. Otherwise the next episode's is new."""
        self._history.stack = self.last_answer = self._rewards = None
        self._draws, self._rows = self._draws if seed is None else _Draws(seed), 0
        self._draws.end_episode()
        self.algorithm.reset()

    @contextlib.contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """For a trial of the policy, which starts afresh, and leaves no trace in its memory or its later noise."""
        draws = self._draws
        self.reset(seed)
        try:
            yield
        finally:
            self._draws = draws
            self.reset()

    def score(self, scorer: Scorer, live: Sequence[bool], settings: EvalSettings) -> list[Episodes]:
        with self.seeded(settings.seed):
            return scorer.run(self.act, live, settings, reset=self.reset, pay=self.pay)

    def pay(self, rewards: np.ndarray) -> None:
        """Tell the policy what its last actions earned, as [member, row], in the data's own units."""
        if self.algorithm.acts_on_rewards and np.shape(rewards)[1] == self._rows:
            self._rewards = np.array(rewards, dtype=np.float32)

    def _require_next_step(self, rows: int) -> None:
        if self.algorithm.has_memory() and self._rows not in (0, rows):
            raise DataError(_OTHER_ROWS)
        if self.algorithm.acts_on_rewards and self._rows and self._rewards is None:
            raise DataError(
                f"{self.algorithm.name} acts on the reward that its last action earned. Give it, as in "
                "policy.act(observations, reward=reward), or call reset() to begin another episode."
            )

    @torch.no_grad()
    def choose(
        self, observations: torch.Tensor, applied: torch.Tensor | None = None, noise: np.ndarray | None = None
    ) -> torch.Tensor:
        """One step in scaled units, [member, feature, row] to [member, action, row]. All members get the same noise.

        `applied` are the actions of the step before, as in a batch. `noise`, as [row, number], replaces the draws.
        """
        algorithm, (members, _, rows) = self.algorithm, observations.shape
        self._require_next_step(rows)
        if algorithm.takes_cues():
            noise = self._draws.normal(rows, algorithm.acting_noise) if noise is None else noise
            rewards = None if self._rewards is None else observations.new_tensor(self._rewards)
            drawn = observations.new_tensor(noise.T).repeat(members, 1, 1)
            outputs = algorithm.act_on(observations, Cues(drawn, rewards, applied if algorithm.has_memory() else None))
        else:
            outputs = algorithm.act(observations)
        self._rows, self._rewards = rows, None
        return outputs

    def _applied(self, previous: np.ndarray | None) -> torch.Tensor | None:
        """For an algorithm with memory, the actions of the step before, as in a batch."""
        if self.last_answer is None or not (self.algorithm.has_memory() and self.algorithm.takes_cues()):
            return None
        answer, units = np.atleast_3d(self.last_answer), self.units
        actions = answer if previous is None else np.broadcast_to(previous, answer.shape).astype(np.float64)
        if units.max_move is None:
            return torch.from_numpy(units.scale_actions(actions)).to(self.device).mT
        assert self._last_before is not None
        return torch.from_numpy(units.scale_moves(actions, self._last_before)).to(self.device).mT

    def act(
        self, observations: np.ndarray, previous: np.ndarray | None = None, noise: np.ndarray | None = None
    ) -> np.ndarray:
        """Flat observations [member, row, column] to actions [member, row, ...].

        The `previous` actions are by default the last answer or, after `reset`, the median of the log's first.
        """
        remembered = self.last_answer if previous is None and self._history.stack is None else self._history.stack
        if remembered is not None and remembered.shape[1] != observations.shape[1]:
            raise DataError(_OTHER_ROWS)
        self._require_next_step(observations.shape[1])
        before = None
        if first := self.units.first_action:
            known = next(actions for actions in (previous, self.last_answer, first) if actions is not None)
            before = in_float64(np.broadcast_to(known, (*observations.shape[:2], len(first))))
        inputs = self._history.push(self.scaling.frames(in_float64(observations), before).numpy())
        with torch.no_grad():
            scaled = torch.from_numpy(inputs).to(self.device).mT.contiguous()
            outputs = self.choose(scaled, self._applied(previous), noise)
            actions = self.scaling.actions(outputs.mT.cpu(), before).numpy()
        if before is not None or self.algorithm.has_memory():
            self.last_answer, self._last_before = actions.copy(), None if before is None else before.numpy()
        return actions.astype(np.int64) if self.units.spaces.whole_actions else actions


def in_float64(rows: np.ndarray) -> torch.Tensor:
    """A float64 copy, since torch takes neither a read-only array nor a reversed one."""
    return torch.from_numpy(np.array(rows, dtype=np.float64))
