"""What a stack of members costs on this machine, from a few throwaway updates."""

import contextlib
import time
from dataclasses import dataclass

import torch

from rlx.config.schedule import phases_of
from rlx.config.tree import Config
from rlx.core.streams import BLOCK
from rlx.envs.making import DEFAULT_TIME_LIMIT
from rlx.evaluation.model_based import natural_horizon
from rlx.evaluation.policies import StackPolicy
from rlx.online.loop import OnlineLoop
from rlx.runs.problem import Problem
from rlx.training.data import TrainingData
from rlx.training.estimating import discounts, estimate
from rlx.training.loop import Loop
from rlx.training.offline_loop import OfflineLoop
from rlx.training.phase_loop import PhaseLoop
from rlx.training.phase_plan import PhasePlan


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


def measure_offline(loop: OfflineLoop, data: TrainingData) -> Cost:
    """`loop` is a throwaway that never ends. `data` has the real config, whose phases and estimates are timed too."""
    config, problem, dataset, kept = data.config, data.problem, data.dataset, list[int]()

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        kept.append(tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        loop.run(2)
    update_seconds = _update_seconds(loop)

    state = sum(tensor.nbytes for tensor in loop.policy.algorithm.state().values())
    row = 2 * problem.units.input_size + 2 * dataset.actions.shape[1]
    block = 16 * row * BLOCK * config.train.batch_size * len(config.train.seeds)  # gathered in float64, then scaled
    block //= BLOCK if dataset.spaces.images else 1  # those are gathered an update at a time
    memory = PROCESS_BYTES + 3 * state + sum(kept) + block
    plans = [PhasePlan(name, config) for name in phases_of(config)]
    phases = {
        plan.folder_name(problem.fingerprint, problem.units): plan.steps * _update_seconds(PhaseLoop(plan, data))
        for plan in plans
    }
    estimates = sum(_estimate_seconds(method, loop.policy, data) for method in config.eval.ope.methods)
    return Cost(update_seconds, evaluation_seconds(config, problem), estimates, phases, memory)


def measure_online(loop: OnlineLoop, evaluation: float) -> Cost:
    """From two seconds of training, where an update's cost stands for a step's. `evaluation` is in seconds."""
    deadline = time.monotonic() + 2
    with contextlib.closing(loop):
        loop.run(stop=lambda: loop.step > 0 and time.monotonic() > deadline)
        memory = PROCESS_BYTES + 3 * sum(tensor.nbytes for tensor in loop.strategy.state().values())
    return Cost(loop.seconds / loop.step, evaluation, 0, {}, memory)


def _update_seconds(loop: Loop) -> float:
    first, started = loop.step, time.perf_counter()
    while time.perf_counter() - started < 0.25 and not loop.finished:
        loop.run(loop.step + 2)
    return (time.perf_counter() - started) / max(1, loop.step - first)


def _estimate_seconds(method: str, policy: StackPolicy, data: TrainingData) -> float:
    config, ope = data.config, data.config.eval.ope
    if method == "fqe":
        key, brief, whole = "eval.ope.fqe.train_steps", BLOCK, ope.fqe.train_steps
    else:
        whole = ope.mb_ope.episode_steps or natural_horizon(data.dataset, max(discounts(method, config)))
        key, brief = "eval.ope.mb_ope.episode_steps", 2
    dynamics, started = PhasePlan("d_ope", config).model(data.units, data.device), time.perf_counter()
    short = TrainingData(config.replace({key: brief}), data.problem, data.device, data.dataset)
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
