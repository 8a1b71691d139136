"""The built-in plugins `ewc` and `replay`, for SB3's models."""

import collections
import functools
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from torch import Tensor

from rlx.config.online import EWCSettings, ReplaySettings
from rlx.core.members import Members
from rlx.core.streams import stream
from rlx.data.batches.buffer import Buffer
from rlx.envs.rollout import TransitionBatch
from rlx.online.interfaces import Context, Experience, Plugin

_STATES = 256
"""In each batch that the importance is estimated from."""


class EWC(Plugin):
    """Adds λ Σ F (θ - θ*)² to an on-policy model's loss. F is the mean squared gradient of its actor's outputs."""

    def __init__(self, settings: EWCSettings) -> None:
        self._settings = settings

    def attach(self, strategy: Any, context: Context) -> None:
        self._model, self._seed, self._hooks = strategy.model, context.seed, list[Any]()
        self._weight = float(context.members.values(self._settings.weight)[0])
        self._recent = collections.deque[np.ndarray](maxlen=_STATES * self._settings.batches)
        weights = [weight for weight in self._model.policy.parameters() if weight.requires_grad]
        self._sums = {weight: weight.new_zeros(1, 2, *weight.shape) for weight in weights}
        """ΣF and ΣFθ*, which stand for any number of experiences."""

    def state(self) -> dict[str, Tensor]:
        return {f"sums{index}": sums for index, sums in enumerate(self._sums.values())}

    def before_experience(self, experience: Experience) -> None:
        self._recent.clear()

    def after_step(self, batch: TransitionBatch) -> None:
        self._recent.extend(batch.observations.copy())

    def before_update(self, context: Context) -> None:
        guarded = [weight for weight, sums in self._sums.items() if sums.any()]
        self._hooks = [weight.register_post_accumulate_grad_hook(self._pull) for weight in guarded]

    def after_update(self, context: Context) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    @torch.no_grad()
    def _pull(self, weight: Any) -> None:
        """It runs before SB3 clips the gradient, as a term of the loss would."""
        importance, pull = self._sums[weight][0]
        weight.grad.add_(importance * weight - pull, alpha=2 * self._weight)

    def after_training(self, experience: Experience) -> None:
        """With a random sign on each output, a batch's squared gradient has the sum of its states' as its mean."""
        if not self._recent:
            return
        policy, draws, states = self._model.policy, stream(self._seed, "plugin/ewc", experience.index), [*self._recent]
        normalizer, weights = self._model.get_vec_normalize_env(), list(self._sums)
        seen = normalizer.normalize_obs(np.stack(states)) if normalizer else np.stack(states)
        policy.set_training_mode(False)
        squares = [torch.zeros_like(weight) for weight in weights]
        for _ in range(self._settings.batches):
            with torch.enable_grad():
                outputs = _outputs(policy, policy.obs_to_tensor(draws.choice(seen, _STATES))[0])
                signs = outputs.new_tensor(draws.choice([-1, 1], outputs.shape))
                gradients = torch.autograd.grad((signs * outputs).sum(), weights, materialize_grads=True)
            for total, gradient in zip(squares, gradients, strict=True):
                total += gradient.square() / (_STATES * self._settings.batches)
        for (weight, sums), importance in zip(self._sums.items(), squares, strict=True):
            sums.mul_(self._settings.decay).add_(torch.stack([importance, importance * weight.detach()]))


def _outputs(policy: Any, observations: Tensor) -> Tensor:
    """The means of continuous actions, or the logits of discrete ones."""
    found: list[Tensor] = []
    with policy.action_net.register_forward_hook(lambda _, __, outputs: found.append(outputs)):
        policy.get_distribution(observations)
    return found[-1]


class Replay(Plugin):
    """A sample of each experience is kept, unscaled, and makes up a share of every later batch."""

    def __init__(self, settings: ReplaySettings) -> None:
        self._settings = settings

    def attach(self, strategy: Any, context: Context) -> None:
        self._model, buffer = strategy.model, strategy.model.replay_buffer
        widths = dict.fromkeys(("observations", "next_observations"), int(np.prod(buffer.obs_shape)))
        widths |= {"actions": buffer.action_dim, "dones": 1, "rewards": 1, "discounts": 1}
        capacity = self._settings.size * sum(experience.trains for experience in context.experiences)
        self.memory = Buffer(Members(context.members.seeds, torch.device("cpu")), capacity, widths)

    def after_training(self, experience: Experience) -> None:
        if self._model.replay_buffer.size():
            drawn = self._model.replay_buffer.sample(self._settings.size)._asdict()
            if drawn["discounts"] is None:
                drawn["discounts"] = torch.full_like(drawn["rewards"], self._model.gamma)
            self.memory.add({name: drawn[name].float().cpu().flatten(1).T[None] for name in self.memory.fields})

    def before_update(self, context: Context) -> None:
        if self.memory.buffered_count[0]:
            buffer = self._model.replay_buffer
            buffer.sample = functools.partial(self._mixed, buffer.sample)

    def after_update(self, context: Context) -> None:
        vars(self._model.replay_buffer).pop("sample", None)

    def _mixed(self, sample: Any, batch_size: int, env: Any = None) -> ReplayBufferSamples:
        count = round(self._settings.share * batch_size)
        old = {k: v[0].T.numpy() for k, v in self.memory.sample(2 * torch.rand(1, count) - 1).items()}
        if env:
            old |= {name: env.normalize_obs(old[name]) for name in ("observations", "next_observations")}
            old["rewards"] = env.normalize_reward(old["rewards"])
        batch = sample(batch_size, env=env)
        for name, rows in batch._asdict().items():
            if rows is not None:
                rows[:count] = torch.as_tensor(old[name]).reshape(count, *rows.shape[1:])
        return batch
