"""A few throwaway updates, to learn something about a config before training with it."""

import contextlib
import time
from dataclasses import dataclass

import torch

from rlx.config.identity import stacked
from rlx.config.schedule import phases_of, trains_agent
from rlx.config.tree import Config
from rlx.core.members import choose_device
from rlx.core.streams import BLOCK
from rlx.data.dataset import Dataset
from rlx.envs.making import DEFAULT_TIME_LIMIT
from rlx.evaluation.model_based import natural_horizon
from rlx.evaluation.policies import StackPolicy
from rlx.training.estimating import discounts, estimate
from rlx.training.loop import Loop
from rlx.training.phase_loop import ERROR, PhaseLoop
from rlx.training.phase_plan import PhasePlan
from rlx.training.phase_store import PhaseStore
from rlx.training.problem import Problem
from rlx.training.supply import Supply
from rlx.training.trainer import Trainer


def _throwaway(config: Config, problem: Problem, dataset: Dataset, device: torch.device) -> Trainer:
    """It has no rollouts, and takes its phases' models untrained."""
    config = config.replace({"train.cuda_graphs": False})
    trainer = Trainer(config, problem, lambda: dataset, device=device)
    trainer.rollouts, trainer.phases = None, PhaseStore(trainer.supply, {}, None)
    return trainer


def metric_names(config: Config, problem: Problem, dataset: Dataset) -> list[str]:
    """What a run of this config logs."""
    brief = {
        "train.batch_size": 4,
        "train.total_train_steps": 12,  # far enough for an actor that steps only now and then
        "train.model_buffer_size": 4,
        "eval.ope.fqe.train_steps": 1,
        "eval.ope.mb_ope.episode_steps": 1,
        "eval.ope.mb_ope.rollouts": 1,
    }
    small = stacked([(config, config.train.seeds[0])]).replace(brief)
    trainer = _throwaway(small, problem, dataset, torch.device("cpu"))
    trainer.run()
    names = [name for row in trainer.histories[0] for name in row if name not in ("step", "time")]
    names += [f"phase/{phase}/{name}" for phase in phases_of(config) for name in (ERROR, "steps")]
    if trains_agent(config) and not problem.rollouts_off:
        names += ["eval/return_mean", "eval/return_std", "eval/length_mean"]
        names += ["eval/normalized_score"] if problem.reference_scores else []
    return list(dict.fromkeys(names))


@dataclass(frozen=True)
class Cost:
    update_seconds: float
    evaluation_seconds: float
    """If every episode runs to its time limit."""
    estimate_seconds: float
    phase_seconds: dict[str, float]
    """By the name of each phase's folder, if none stops early."""
    memory_bytes: int


PROCESS_BYTES = 700_000_000
"""About what a worker holds once it has imported torch and RLlib."""


def measure(config: Config, problem: Problem, dataset: Dataset) -> Cost:
    """What this stack costs on this machine."""
    device = choose_device("cpu" if config.train.device == "cpu" else "auto")
    endless = {"train.total_train_steps": 10**9, "eval.ope.methods": ()}
    trainer, kept = _throwaway(config.replace(endless), problem, dataset, device), list[int]()

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        kept.append(tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        trainer.run(2)
    update_seconds = _update_seconds(trainer)

    state = sum(tensor.nbytes for tensor in trainer.policy.algorithm.state().values())
    row = 2 * problem.units.history * dataset.observations.shape[1] + 2 * dataset.actions.shape[1]
    block = 16 * row * BLOCK * config.train.batch_size * len(config.train.seeds)  # gathered in float64, then scaled
    memory = PROCESS_BYTES + 3 * state + sum(kept) + block
    config = config.replace({"train.cuda_graphs": False})  # a capture would be most of so short a run
    supply = Supply(config, problem, lambda: dataset, device)
    plans = [PhasePlan(name, config) for name in phases_of(config)]
    phases = {
        plan.folder_name(problem.fingerprint, problem.units): plan.steps * _update_seconds(PhaseLoop(plan, supply))
        for plan in plans
    }
    estimates = sum(_estimate_seconds(method, trainer.policy, supply) for method in config.eval.ope.methods)
    return Cost(update_seconds, evaluation_seconds(config, problem), estimates, phases, memory)


def _update_seconds(loop: Loop) -> float:
    first, started = loop.step, time.perf_counter()
    while time.perf_counter() - started < 0.25 and not loop.finished:
        loop.run(loop.step + 2)
    return (time.perf_counter() - started) / max(1, loop.step - first)


def _estimate_seconds(method: str, policy: StackPolicy, supply: Supply) -> float:
    config, ope = supply.config, supply.config.eval.ope
    if method == "fqe":
        key, brief, whole = "eval.ope.fqe.train_steps", BLOCK, ope.fqe.train_steps
    else:
        whole = ope.mb_ope.episode_steps or natural_horizon(supply.dataset, max(discounts(method, config)))
        key, brief = "eval.ope.mb_ope.episode_steps", 2
    dynamics, started = PhasePlan("d", config).model(supply.units, supply.device), time.perf_counter()
    short = Supply(config.replace({key: brief}), supply.problem, lambda: supply.dataset, supply.device)
    estimate(method, policy, short, dynamics)
    return (time.perf_counter() - started) * whole / brief


def evaluation_seconds(config: Config, problem: Problem) -> float:
    if problem.env is None or problem.rollouts_off:
        return 0.0
    with contextlib.closing(problem.env.make()) as env:
        env.reset(seed=0)
        started = time.perf_counter()
        for _ in range(50):
            if any(env.step(env.action_space.sample())[2:4]):
                env.reset()
        step_seconds, limit = (time.perf_counter() - started) / 50, env.spec.max_episode_steps or DEFAULT_TIME_LIMIT
    return step_seconds * limit * config.eval.n_eval_episodes * len(config.train.seeds)
