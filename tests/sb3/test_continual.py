"""SB3's models across experiences: plugins, appending, and a changing number of environments."""

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

import rlx
from rlx.online import Plugin
from rlx.sb3 import replay_buffers
from tests.sb3.test_sb3 import BRIEF, DRIFT, OFF, ON, keys, strategy_of
from tests.support.loops import make_online_loop

TWO = {"online.experiences": [{}, {"task": {"gravity": 5}}], "online.budget": 40}


@pytest.mark.parametrize(("name", "arguments"), [("ppo", ON), ("dqn", {**OFF, "train_freq": 8, "learning_starts": 0})])
def test_the_hooks_come_in_order(name, arguments):
    hooks, calls = ["before_rollout", "after_rollout", "before_update", "after_update"], []
    noting = type("Noting", (Plugin,), {hook: lambda *_, hook=hook: calls.append(hook) for hook in hooks})
    make_online_loop(keys(name, "CartPole-v1", arguments), {"online.budget": 16}, plugins=[noting()]).run()
    assert calls == hooks * 2


def test_ewc_holds_the_actor_by_its_squared_gradients_and_leaves_the_value_network_free():
    def moved(weight):
        own = {"online.plugins": "ewc", "online.ewc": {"weight": weight, "batches": 100}}
        loop = make_online_loop(keys("ppo", "Pendulum-v1", ON), TWO, own)
        loop.run(40)
        policy = loop.strategy.model.policy
        before = {key: value.clone() for key, value in policy.state_dict().items()}
        sums = dict(zip(dict(policy.named_parameters()), loop._context.plugins[0].state().values(), strict=True))
        assert float(sums["action_net.bias"][0, 0]) == pytest.approx(1, rel=0.4)  # its gradient is 1 in every state
        assert not any(value.any() for key, value in sums.items() if "value_net" in key)
        loop.run()
        return [float((policy.state_dict()[k] - before[k]).norm()) for k in ("action_net.weight", "value_net.weight")]

    (free, _), (held, value) = moved(0), moved(1e5)
    assert held < free / 2 and value > 0


def test_replay_mixes_the_earlier_experience_into_each_batch():
    class Spy(Plugin):
        def attach(self, strategy, context):
            self._model, self._tasks = strategy.model, []

        def before_update(self, context):
            normalizer = self._model.get_vec_normalize_env()
            rows = self._model.replay_buffer.sample(8, env=normalizer).observations.numpy()
            self._tasks.append(int((np.abs(normalizer.unnormalize_obs(rows)[:, 4:]).max(axis=1) < 0.01).sum()))

    own = {"online.plugins": "replay", "online.replay.share": 0.25, "online.observe_task": True}
    arguments = {**OFF, "n_steps": 2, "normalize": True}
    loop = make_online_loop(keys("dqn", "CartPole-v1", arguments), TWO, own, plugins=[spy := Spy()])
    loop.run()
    assert spy._tasks == [8, 8, 8, 2, 2, 2] and "sample" not in vars(loop.strategy.model.replay_buffer)


@pytest.mark.parametrize(("algorithm", "arguments", "plugin"), [(PPO, ON, "ewc"), (DQN, OFF, "replay")])
def test_an_experience_with_more_environments_is_appended_to_a_finished_run(algorithm, arguments, plugin):
    stages, own = [{}, {}], {**BRIEF, "online.budget": 32, "online.plugins": plugin}
    own |= {"online.reset_buffer": False} if algorithm is DQN else {}
    for more, steps in (([], 64), ([{"num_envs": 2}], 96)):
        strategy = strategy_of(algorithm, {**arguments, "normalize": True})
        run = rlx.train_online(strategy, "CartPole-v1", {**own, "online.experiences": stages + more}, out="run")
        assert (run.status, run.members[0].steps, strategy.model.num_timesteps) == ("finished", steps, steps)
    assert strategy.model.n_envs == 2 and strategy.model.env.obs_rms.count > 96
    assert algorithm is PPO or strategy.model.replay_buffer.size() == 48


@pytest.mark.parametrize(("name", "arguments"), [("ppo", ON), ("td3", {**OFF, **DRIFT})])
def test_a_run_resumes_with_another_number_of_environments(name, arguments):
    own = keys(name, "Pendulum-v1", {**arguments, "normalize": True})
    first, second = (make_online_loop(own, {"online.num_envs": count}) for count in (2, 3))
    first.run(42)
    second.restore(first.snapshot())
    before, after = first.strategy.model, second.strategy.model
    torch.testing.assert_close(vars(after.env.obs_rms), vars(before.env.obs_rms), atol=0, rtol=0, check_dtype=False)
    if name == "td3":
        assert sorted(after.replay_buffer.rewards[:14].ravel()) == sorted(before.replay_buffer.rewards[:21].ravel())
    second.run()
    assert (second.status(0), second.step) == ("finished", {"ppo": 66, "td3": 63}[name])
    assert after._n_updates > before._n_updates


@pytest.mark.parametrize("lean", [False, True])
@pytest.mark.parametrize(("old", "new", "steps"), [(2, 3, 8), (3, 1, 7), (1, 4, 2), (2, 5, 45), (4, 3, 33)])
def test_a_regrouped_buffer_keeps_its_transitions_and_joins_no_episodes(old, new, steps, lean):
    spaces = gymnasium.spaces.Box(0, 1e4, (1,)), gymnasium.spaces.Discrete(2)
    options = {"optimize_memory_usage": True, "handle_timeout_termination": False} if lean else {"gamma": 1}
    buffer = (ReplayBuffer if lean else NStepReplayBuffer)(60, *spaces, "cpu", old, **options)
    for step in range(steps):
        rows = 1000.0 * np.arange(old)[:, None] + step
        buffer.add(rows, rows + 1, np.zeros(old), np.ones(old), np.zeros(old), [{}] * old)
    held = set(buffer.sample(3000).observations.flatten().tolist())
    replay_buffers.regroup(buffer, new, 60)
    drawn = buffer.sample(3000)
    kept = set(drawn.observations.flatten().tolist())
    assert kept <= held and len(held - kept) <= (new if lean and steps > 30 else 0)
    assert ((drawn.next_observations - drawn.observations == drawn.rewards) | (lean & (drawn.dones == 1))).all()
