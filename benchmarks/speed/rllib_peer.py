"""RLlib's own IQL: its Learner alone, on ready batches, and so without the cost of its data pipeline."""

from collections.abc import Callable

import gymnasium
import numpy as np
import torch
from ray.rllib.algorithms.iql import IQLConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.policy.sample_batch import SampleBatch

from benchmarks.speed.common import ACTIONS, BATCH, OBSERVATIONS, arrays, serve, timed


@timed
def updates(width: int) -> Callable[[], int]:
    """Its critic encodes states and actions apart. With one layer each, it has about as many weights as rlx's IQL."""
    spaces = gymnasium.spaces.Box(-np.inf, np.inf, (OBSERVATIONS,)), gymnasium.spaces.Box(-1, 1, (ACTIONS,))
    config = IQLConfig().environment(observation_space=spaces[0], action_space=spaces[1]).training(tau=0.005)
    config = config.rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[width], fusionnet_hiddens=[]))
    learner = config.build_learner(spaces={"default_policy": spaces})
    data, generator = {name: torch.from_numpy(column) for name, column in arrays().items()}, np.random.default_rng(0)

    def work() -> int:
        rows = torch.from_numpy(generator.integers(len(data["rewards"]) - 1, size=BATCH))
        names = {"obs": "observations", "actions": "actions", "rewards": "rewards", "terminateds": "terminals"}
        columns = {theirs: data[ours][rows] for theirs, ours in names.items()}
        learner.update(batch=SampleBatch({**columns, "new_obs": data["observations"][rows + 1]}).as_multi_agent())
        return 1

    return work


if __name__ == "__main__":
    serve(updates)
