"""Settings that make a run take a moment."""

from benchmarks.harness import ROOT
from benchmarks.harness.samples import SMALL

PROBES = [str(ROOT / "tests/support/probes.py")]
SMALL_PHASES = {
    **{f"env.learned.{kind}": {"hidden_sizes": [16, 16], "models": 3} for kind in ("prob", "mlp", "hybrid")},
    "env.learned.hybrid.reward_hidden_sizes": [16],
    "env.learned.train_steps": 40,
    "env.learned.elites": 2,
    **{f"train.phases.{name}.hidden_sizes": [16, 16] for name in ("b", "q", "vae_s")},
    "train.phases.q.discount": 0.99,
}
_ROLLOUTS = {"hp.rollout_size": 50, "hp.rollout_freq": 15, "hp.rollout_length": 2}
_BY_ALGORITHM = {
    "mopo": {**SMALL, **SMALL_PHASES, **_ROLLOUTS},
    "mobile": {**SMALL, **SMALL_PHASES, **_ROLLOUTS, "hp.penalty_samples": 2},
    "combo": {**SMALL, **SMALL_PHASES, **_ROLLOUTS, "hp.action_samples": 2},
    "dt": {**SMALL, "hp.hidden_sizes": [8], "hp.context": 2, "hp.blocks": 1},
    "flow_bc": {**SMALL, "hp.flow_steps": 2},
    "fql": {**SMALL, "hp.flow_steps": 2},
    "svg": {**SMALL, **SMALL_PHASES, "hp.horizon": 3, "hp.clone_steps": 5, "data.limits": {"2": [-0.9, 0.9]}},
    "caps": {**SMALL, "data.limits": {"2": [-0.9, 0.9]}},
    "dmil": {**SMALL, "hp.model_steps": 5, "hp.rollout_freq": 15},
    "mopp": {**SMALL_PHASES, "hp.candidates": 10, "hp.proposals": 3}
    | {key: value for key, value in SMALL.items() if not key.startswith("hp.")},
}


def small(name):
    """`SMALL`, for any algorithm."""
    return _BY_ALGORITHM.get(name, SMALL)


BRIEF = {"hp.hidden_sizes": [16, 16], "train.batch_size": 16, "tracking.enabled": False, "online.budget": 60}
BRIEF |= {"eval": {"n_eval_episodes": 2, "max_episode_steps": 12}, "online.num_envs": 2}
OFF, ON = {"online.warmup_steps": 20}, {"hp.rollout_length": 10, "hp.epochs": 2}
