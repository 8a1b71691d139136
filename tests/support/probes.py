"""Algorithms and environments of a user's own, which tests name under `imports`."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import torch

from rlx.algorithms.base import Algorithm
from rlx.algorithms.components.losses import cloning_loss
from rlx.algorithms.registry import register
from rlx.core.settings import Positive, Sizes
from rlx.nets.actors import TanhActor
from rlx.nets.weights import Weights


@dataclass(frozen=True, kw_only=True)
class ProbeParams:
    """Cloning that can fail, and that notes where it ran."""

    fail: bool = False
    notes: str | None = None
    actor_hidden_sizes: Sizes = (16,)
    actor_learning_rate: Positive = 3e-4


def note_trial(folder):
    """Writes down the Tune actor that this runs in, if there is one."""
    import ray

    from rlx.rllib import algorithm_class

    actor = ray._private.worker.global_worker.actors.get(ray._private.worker.global_worker.actor_id)
    if actor is not None:
        name = f"rlx.{actor.algorithm.config.algorithm_name}"
        note = {
            "name": name,
            "registered": isinstance(actor.algorithm, algorithm_class(actor.algorithm.config.algorithm_name)),
            "pid": os.getpid(),
            "node": ray.get_runtime_context().get_node_id(),
            "members": actor.assignment.members,
        }
        Path(folder, f"{actor.trial_id}-{os.getpid()}-{id(actor.algorithm)}.json").write_text(json.dumps(note))


def define(label):
    class Probe(Algorithm):
        name = label
        Params = ProbeParams
        batch_fields = ("observations", "actions")

        def __init__(self, params, setup):
            self._params, self._noted = params, False
            sizes = (setup.observation_size, *params.actor_hidden_sizes, setup.action_size)
            self.actor = TanhActor(setup.members, "actor", sizes)
            self.optimizer = setup.adam(self.actor, learning_rate=params.actor_learning_rate)

        def update(self, batch):
            if self._params.notes and batch.step > 5 and not self._noted:
                self._noted = True
                note_trial(self._params.notes)
            if self._params.fail and batch.step == 20:
                raise RuntimeError("the probe was told to fail")
            loss = cloning_loss(self.actor(batch.observations), batch.actions)
            self.optimizer.step(loss)
            return {"actor_loss": loss}

        def act(self, observations):
            return self.actor(observations)

    return register(Probe)


define("probe")
define("other_probe")


@register
class Slider(Algorithm):
    """Its one weight has a constant gradient, so Adam moves it by exactly the learning rate at each update."""

    name = "slider"
    Params = ProbeParams
    batch_fields = ("observations",)

    def __init__(self, params, setup):
        self.position = Weights([torch.zeros(len(setup.members), 1, 1)])
        self.optimizer = setup.adam(self.position, learning_rate=params.actor_learning_rate)

    def update(self, batch):
        self.optimizer.step(-self.position.parts[0][:, 0])
        position = self.position.flat[:, 0, 0].clone()
        return {"position": position, "miss": (position.log() - 1).abs()}

    def act(self, observations):
        return observations[:, :1] * 0


class Carry(gymnasium.Env):
    """Two steps. The first action is carried into the second state, and is paid for there: most at 0.6 × side."""

    observation_space = gymnasium.spaces.Box(-2, 2, (3,), np.float64)

    def __init__(self, choices=False):
        self.choices = choices
        self.action_space = gymnasium.spaces.Discrete(3) if choices else gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, self.np_random.choice([-1, 1]), 0.0])
        return self.state, {}

    def step(self, action):
        phase, side, carried = self.state
        self.state = np.array([1, side, 0.6 * (action - 1) if self.choices else action[0]])
        return self.state, phase * (2 - 10 * (carried - 0.6 * side) ** 2), bool(phase), False, {}


gymnasium.register("Carry-v0", Carry)
gymnasium.register("CarryChoice-v0", Carry, kwargs={"choices": True})
