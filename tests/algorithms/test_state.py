"""What an algorithm or a plugin keeps is checkpointed, or refused before training."""

import functools
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import rlx
from benchmarks.harness.runs import weights
from benchmarks.harness.samples import SMALL
from rlx.algorithms import registry
from rlx.core.errors import ConfigError
from rlx.core.members import Members
from rlx.extend import Algorithm, Setup, TanhActor, register
from rlx.nets.optimizer import Adam
from rlx.online import Plugin

BRIEF = {"train.seeds": [0, 1], "train.batch_size": 8, "eval.n_eval_episodes": 0, "tracking.enabled": False}
ONLINE = {**SMALL, **BRIEF, "train.total_train_steps": 4, "online.warmup_steps": 0}


@dataclass(frozen=True)
class NoParams:
    """It has no hyperparameters."""


class Committee(Algorithm):
    name = "committee"
    Params = NoParams
    batch_fields = ("observations", "actions")

    def __init__(self, params, setup):
        self.actors = [TanhActor(setup.members, f"actor{index}", (3, 8, 1)) for index in range(2)]
        self.optimizers = {"all": (setup.adam(*self.actors, learning_rate=0.1),)}
        self.drift = {0: [setup.members.values(0)]}

    def update(self, batch):
        loss = (self.act(batch.observations) - batch.actions).square().mean(dim=(1, 2))
        self.optimizers["all"][0].step(loss)
        self.drift[0][0] += 0.01
        Committee.trained = self
        return {"loss": loss}

    def act(self, observations):
        return sum(actor(observations) for actor in self.actors) / 4 + self.drift[0][0][:, None, None]


def build(keep):
    """An algorithm of two members with one actor, to which `keep(algorithm, setup)` adds attributes."""

    class Mine(Committee):
        def __init__(self, params, setup):
            self.actor = network(setup)
            self.optimizer = setup.adam(self.actor, learning_rate=0.1)
            vars(self).update(keep(self, setup))

    members = Members((0, 1), torch.device("cpu"))
    rates = dict.fromkeys(("target_rate", "weight_decay", "discount"), members.values(0.5))
    return Mine(NoParams(), Setup(members=members, observation_size=3, action_size=1, total_steps=1, **rates))


def network(setup):
    return TanhActor(setup.members, "actor", (3, 8, 1))


def test_networks_in_containers_are_loaded_as_they_were_trained(pendulum, monkeypatch):
    monkeypatch.setitem(registry._FORMS, "committee", {})
    register(Committee)
    run = rlx.train("committee", pendulum, {**BRIEF, "train.total_train_steps": 5}, out="run")
    assert {"actors.1.flat", "optimizers.all.0.mean1", "drift.0.0"} <= set(weights(run.run_dir)[1])
    assert list(Committee.trained.parts_of(Adam)) == list(Committee.trained.optimizers["all"])

    dataset = rlx.load_dataset(pendulum)
    with torch.no_grad():  # the data's mean is 0 once it is scaled
        scaled = float(Committee.trained.act(torch.zeros(2, 3, 1))[1])
    low, high = dataset.action_stats[:2, 0]
    action = rlx.load_policy("run", 1).act(dataset.observation_stats[2])
    assert action == pytest.approx(low + (scaled + 1) / 2 * (high - low), abs=1e-4)


def hidden_network(_, setup):
    hidden = network(setup)
    return {"_hidden": hidden, "second_optimizer": setup.adam(hidden, learning_rate=0.1)}


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        (lambda *_: {"head": torch.nn.Linear(3, 1)}, r"Mine\.head .* torch\.nn\.Module"),
        (lambda *_: {"heads": [torch.nn.Linear(3, 1).requires_grad_(False)]}, r"heads\[0\] .* torch\.nn\.Module"),
        (lambda *_: {"_head": torch.nn.Linear(3, 1)}, r"_head .* torch\.nn\.Module"),
        (lambda own, _: {"_sgd": torch.optim.SGD(own.actor.parts)}, r"_sgd .* setup\.adam"),
        (lambda *_: {"mean": np.zeros(2)}, r"mean .* NumPy"),
        (lambda *_: {"stats": SimpleNamespace(_mean=torch.zeros(2))}, r"stats\._mean "),
        (lambda _, setup: {"nets": SimpleNamespace(guide=network(setup).target())}, r"nets\.guide "),
        (lambda _, setup: {"nets": SimpleNamespace(guide=network(setup))}, r"nets\.guide "),
        (lambda *_: {"count": torch.tensor(0)}, r"count has the shape \[\], .* member axis"),
        (lambda *_: {"means": [torch.zeros(3)]}, r"means\.0 has the shape \[3\], .* member axis"),
        (lambda own, _: {"_target": own.actor.target()}, r"_target .* training changes it"),
        (lambda own, setup: {"_adam": setup.adam(own.actor, learning_rate=1)}, r"_adam .* training changes it"),
        (hidden_network, r"_hidden .* training changes it"),
        (lambda own, _: {"track": own.actor.target().track}, r"track .* training changes it"),
        (lambda *_: {"_log_alpha": torch.zeros(2, requires_grad=True)}, r"_log_alpha "),
    ],
)
def test_state_that_would_be_lost_is_refused_when_the_algorithm_is_built(keep, message):
    with pytest.raises(ConfigError, match=message):
        build(keep)


@pytest.mark.parametrize(
    "keep",
    [
        lambda own, _: {"networks": [own.actor], "optimizers": {"actor": own.optimizer}, "leaves": own.actor.parts},
        lambda own, _: {"_view": own.actor.first(), "_same": own.actor},
        lambda _, setup: {"setup": setup, "members": setup.members, "sizes": [3, 8], "activation": torch.nn.ReLU()},
        lambda _, setup: {"_prior": network(setup), "_encoder": torch.nn.Linear(3, 1).requires_grad_(False)},
        lambda *_: {"_low": np.zeros(3), "_eye": torch.eye(3), "scale": functools.partial(torch.mul, torch.ones(3))},
    ],
)
def test_constants_and_second_names_add_nothing_to_a_checkpoint(keep):
    algorithm = build(keep)
    assert list(algorithm.state()) == list(build(lambda *_: {}).state())
    assert list(algorithm.parts_of(Adam)) == [algorithm.optimizer]


def test_state_that_is_added_later_is_refused():
    algorithm = build(lambda *_: {"snapshots": []})
    algorithm.snapshots.append(algorithm.actor.target())
    with pytest.raises(ConfigError, match=r"snapshots\.0\.flat was added or removed after __init__"):
        algorithm.member_state(0)


class Counting(Plugin):
    def attach(self, strategy, context):
        self.counts, self.seen = {"batches": context.members.values(0)}, []
        self.strategy, self.space, self._actor = strategy, context.action_space, strategy.algorithm.learner.actor

    def edit_batch(self, batch):
        self.counts["batches"] += 1
        self.seen.append(batch.rewards.mean())
        return batch


def test_a_plugins_containers_are_checkpointed_but_not_what_it_borrows_or_notes():
    run = rlx.train_online("sac", "Pendulum-v1", ONLINE, plugins=[Counting()], out="run")
    saved = {key: value for key, value in weights(run.run_dir)[1].items() if "plugin" in key}
    assert saved == {"online/plugin0.counts.batches": np.float32(4).tobytes()}


def test_a_plugin_whose_state_would_be_lost_is_refused_before_a_step():
    class Curious(Counting):
        def attach(self, strategy, context):
            super().attach(strategy, context)
            self.model = torch.nn.Linear(3, 1)

    plugin = Curious()
    with pytest.raises(ConfigError, match=r"Curious\.model .* torch\.nn\.Module"):
        rlx.train_online("sac", "Pendulum-v1", ONLINE, plugins=[plugin], out="run")
    assert not plugin.seen
