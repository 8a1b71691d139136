"""d3rlpy's Decision Transformer, as `benchmarks/learning.py` sets up rlx's. It is run by a Python that has d3rlpy.

    PEER benchmarks/dt_peer.py JOB.npz SEED

It prints the mean return. `python -m benchmarks.dt` writes the job, and runs this.
"""

import json
import sys

import d3rlpy
import gymnasium
import numpy as np
import torch
from d3rlpy import preprocessing


def train(job, settings, seed):
    d3rlpy.seed(seed)
    data = d3rlpy.dataset.MDPDataset(*(job[name] for name in ("observations", "actions", "rewards")), *job["ends"])
    steps = settings["steps"]
    model = d3rlpy.algos.DecisionTransformerConfig(
        batch_size=settings["batch_size"],
        learning_rate=settings["learning_rate"],
        optim_factory=d3rlpy.optimizers.AdamFactory(
            clip_grad_norm=0.25, lr_scheduler_factory=d3rlpy.optimizers.WarmupSchedulerFactory(warmup_steps=steps // 10)
        ),
        encoder_factory=d3rlpy.models.VectorEncoderFactory([settings["width"]] * 2, exclude_last_activation=True),
        observation_scaler=preprocessing.StandardObservationScaler(),
        action_scaler=preprocessing.MinMaxActionScaler(np.array([-2.0]), np.array([2.0])),
        reward_scaler=preprocessing.MultiplyRewardScaler(0.001),
        context_size=settings["context"],
        num_layers=settings["layers"],
        attn_dropout=0,
        resid_dropout=0,
        embed_dropout=0,
    ).create(device="cpu:0")
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    model.fit(data, n_steps=steps, n_steps_per_epoch=steps, **quiet)
    return model


def score(model, target, starts):
    env, returns = gymnasium.make("Pendulum-v1"), []
    for start in starts:
        actor, (observation, _), reward, done = model.as_stateful_wrapper(target), env.reset(seed=int(start)), 0, False
        returns.append(0.0)
        while not done:
            observation, reward, _, done, _ = env.step(actor.predict(observation, float(reward)))
            returns[-1] += float(reward)
    return float(np.mean(returns))


if __name__ == "__main__":
    torch.set_num_threads(1)
    job = np.load(sys.argv[1])
    settings = json.loads(str(job["settings"]))
    print(score(train(job, settings, int(sys.argv[2])), settings["target"], job["starts"]))
