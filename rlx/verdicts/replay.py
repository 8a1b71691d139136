"""Replaying logged episodes in the judge's models, with a candidate in the controller's place.

Each step adds what the model missed at that step of the log. So a candidate meets the disturbances that the logged
controller met, and the logged actions would give back the logged path.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlx.data.batches.history import previous_rows
from rlx.data.chunks import evenly_spaced
from rlx.data.dataset import Dataset
from rlx.data.limits import limit_costs
from rlx.evaluation.policies import StackPolicy
from rlx.verdicts.panel import Panel, stretches
from rlx.verdicts.walls import walls

_LONGEST, _LONGEST_WITH_ENDS = 400, 1000
_STEPS, _WINDOWS = 20_000, (24, 1000)
"""The windows hold about so many steps in all, within the fewest and the most windows."""


@dataclass(frozen=True, kw_only=True)
class Paths:
    """One policy's replays, in the data's units. Each leads with [step, model, window]."""

    readings: np.ndarray
    """Those that each step led to."""
    actions: np.ndarray
    rewards: np.ndarray
    costs: np.ndarray
    weights: np.ndarray
    """The chance that the step is reached, and 0 past the window's end."""

    def mean(self, values: np.ndarray) -> np.ndarray:
        """[step, model, window, ...] to each model's mean over the steps that are reached."""
        weights = self.weights.reshape(*self.weights.shape, *[1] * (values.ndim - 3))
        return (weights * values).sum(axis=(0, 2)) / weights.sum(axis=(0, 2))

    @property
    def returns(self) -> np.ndarray:
        """[model, window]."""
        return (self.weights * self.rewards).sum(axis=0)


class Replayer:
    def __init__(self, panel: Panel) -> None:
        self.panel, self._model, self._units = panel, panel.ensemble, panel.data.units
        data, dataset = panel.data, panel.data.dataset
        firsts, lengths, spans = _windows(panel)
        self.rows = (firsts + np.arange(spans.max())[:, None]) % len(dataset)
        """[step, window]. Past a terminal, later rows of the log supply the disturbances."""
        steps = np.arange(len(self.rows))[:, None]
        self._open, self.logged_steps = steps < spans, steps < lengths
        self._starts = data.at(firsts[None], ["observations"]).observations
        self._first_readings = dataset.observations[firsts].astype(np.float64)
        self._first_actions = dataset.actions[previous_rows(dataset, firsts)].astype(np.float64)
        self._slopes = logged_law(dataset)[1][:-1]
        self._outside = torch.from_numpy(panel.outside).to(self._starts.device)[:, None]
        sides = walls(dataset, [limit.column for limit in self._units.limits])
        edges = self._units.observations.scale(np.nan_to_num(sides, posinf=0, neginf=0))
        self._walls = torch.from_numpy(np.where(np.isfinite(sides), edges, sides)).to(self._starts)[..., None]
        self._residuals, self._readings, self.logged = self._follow_log()

    @torch.no_grad()
    def _follow_log(self) -> tuple[list[Tensor], list[Tensor], Paths]:
        model, data, dataset = self._model, self.panel.data, self.panel.data.dataset
        fields = ("observations", "applied_actions", "successors", "successor_known", "terminals")
        residuals, readings, paid = [], [], []
        for rows in self.rows:
            batch = data.at(rows[None], fields)
            features = model.features(batch.observations, batch.applied_actions).expand(model.models, -1, -1)
            readings.append(model.frames.readings(batch.successors))
            residuals.append((readings[-1] - model.expect(features)[0]) * batch.successor_known[:, None])
            steps = {"past_a": dataset.actions[previous_rows(dataset, rows)], "a": dataset.actions[rows]}
            steps |= {"s": dataset.observations[rows], "next_s": dataset.next_observations[rows]}
            steps = {name: np.broadcast_to(part, (model.models, *part.shape)) for name, part in steps.items()}
            ended = batch.terminals.expand(model.models, -1)
            paid.append(self._pay(features, readings[-1].expand(model.models, -1, -1), ended, steps)[:2])
        shape = (len(self.rows), model.models, self.rows.shape[1])
        logged = Paths(
            readings=np.broadcast_to(dataset.next_observations[self.rows][:, None], (*shape, len(self._outside))),
            actions=np.broadcast_to(dataset.actions[self.rows][:, None], (*shape, dataset.actions.shape[1])),
            rewards=np.array([rewards for rewards, _ in paid]),
            costs=np.array([costs for _, costs in paid]),
            weights=np.broadcast_to(self.logged_steps[:, None], shape).astype(np.float64),
        )
        return residuals, readings, logged

    def _pay(
        self, features: Tensor, readings: Tensor, ending: Tensor, steps: dict[str, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rewards, the costs and the chances of a terminal, each [model, row]. `steps` is in the data's units."""
        assert self._model.payoff
        rewards, costs = (part.cpu().numpy() for part in self._model.payoff(features, readings, ending))
        rows = {name: np.nan_to_num(part.reshape(-1, part.shape[-1])) for name, part in steps.items()}
        given = {
            key: function(rows, lambda _: "a step of the judge's models").reshape(rewards.shape)
            for key, function in self.panel.functions.items()
        }
        costs = given.get("cost_fn", costs) + limit_costs(self._units.limits, steps["next_s"])
        return given.get("reward_fn", rewards), costs, given.get("done_fn", ending.cpu().numpy())

    @torch.no_grad()
    def replay(self, policy: StackPolicy, members: int, kept: np.ndarray | None = None) -> list[Paths]:
        """Each member's paths. The logged controller goes on setting the actions that `kept` marks.

        Inside, every array leads with [model, member * window].
        """
        model, units, models, windows = self._model, self._units, self._model.models, self.rows.shape[1]

        def swapped(values: np.ndarray, first: int) -> np.ndarray:
            """[model, member * window, column] to [member, model * window, column], or back."""
            parts = values.reshape(first, -1, windows, values.shape[-1]).swapaxes(0, 1)
            return parts.reshape(len(parts), -1, values.shape[-1])

        observations = self._starts.repeat(models, 1, members)
        readings, previous = (
            np.tile(part, (models, members, 1)) for part in (self._first_readings, self._first_actions)
        )
        alive, steps = np.ones((models, members * windows)), []
        policy.reset(0)
        for rows, residuals, logged, is_open in zip(
            self.rows, self._residuals, self._readings, self._open, strict=True
        ):
            answers = policy.act(swapped(readings, models), swapped(previous, models))
            actions = swapped(answers.reshape(members, models * windows, -1).astype(np.float64), members)
            if kept is not None:
                actions = np.where(kept, self._as_logged(np.tile(rows, members), readings), actions)
            applied = torch.from_numpy(units.scale_actions(actions)).to(observations.device).mT
            features = model.features(observations, applied)
            scaled, ending = model.expect(features)
            scaled = model.held(scaled + residuals.repeat(1, 1, members)).clamp(*self._walls)
            scaled = logged.repeat(1, 1, members).where(self._outside, scaled)
            following = units.observations.unscale(scaled.mT.cpu().numpy())
            named = {"past_a": previous, "s": readings, "a": actions, "next_s": following}
            rewards, costs, ended = self._pay(features, scaled, ending, named)
            policy.pay(swapped(rewards[..., None], models)[..., 0])
            steps.append(
                (
                    following.astype(np.float32),
                    actions.astype(np.float32),
                    rewards,
                    costs,
                    alive * np.tile(is_open, members),
                )
            )
            observations, readings, previous = model.frames.following(observations, applied, scaled), following, actions
            alive = alive * (1 - ended)
        policy.reset()
        parts = [np.split(np.array(part), members, axis=2) for part in zip(*steps, strict=True)]
        names = ("readings", "actions", "rewards", "costs", "weights")
        return [Paths(**dict(zip(names, member, strict=True))) for member in zip(*parts, strict=True)]

    def _as_logged(self, rows: np.ndarray, readings: np.ndarray) -> np.ndarray:
        """The logged actions, moved as the controller would move them on seeing these readings in their place."""
        dataset = self.panel.data.dataset
        moved = dataset.actions[rows] + (readings - dataset.observations[rows]) @ self._slopes
        return np.asarray(moved.clip(*dataset.action_stats[:2]))

    def shadow(self, policy: StackPolicy, members: int) -> np.ndarray:
        """What each member would do on the logged readings, beside the controller: [member, step, window, action]."""
        dataset, previous, answers = self.panel.data.dataset, np.tile(self._first_actions, (members, 1, 1)), []
        assert dataset.rewards is not None
        with policy.seeded(0):
            for step, rows in enumerate(self.rows):
                readings = np.tile(dataset.observations[rows].astype(np.float64), (members, 1, 1))
                answers.append(policy.act(readings, None if step else previous))
                policy.pay(np.tile(dataset.rewards[rows], (members, 1)))
        return np.stack(answers, axis=1).reshape(members, *self.rows.shape, -1)


def logged_law(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """A linear fit of the logged controller: the readings' mean, and a row for each slope about it and the offset."""
    rows, center = evenly_spaced(len(dataset), 100_000), dataset.observation_stats[2]
    seen = np.column_stack([dataset.observations[rows] - center, np.ones(len(rows))])
    return center, np.linalg.lstsq(seen, dataset.actions[rows].astype(np.float64), rcond=None)[0]


def _windows(panel: Panel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each window's first row, its logged steps, and the steps that a candidate may take in it."""
    dataset = panel.data.dataset
    if dataset.terminals.any():  # from the start, and a candidate may outlast an episode that ended
        starts = np.unique(dataset.episode_starts)
        firsts, lengths = starts[:-1], np.diff(starts)
        spans = np.where(dataset.terminals[starts[1:] - 1], lengths.max(), lengths).clip(max=_LONGEST_WITH_ENDS)
        lengths = np.minimum(lengths, spans)
    else:
        firsts, lengths = stretches(dataset, min(_LONGEST, len(dataset) // 20))
        spans = lengths
    count = int(np.clip(_STEPS // spans.mean(), *_WINDOWS))
    chosen = evenly_spaced(len(firsts), count)
    return firsts[chosen], lengths[chosen], spans[chosen]
