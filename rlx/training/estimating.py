"""Off-policy estimates under a config: whether they can be made, making them, and their names."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from rlx.algorithms import registry
from rlx.config.tree import Config
from rlx.core.cpu import threads
from rlx.core.errors import ConfigError
from rlx.data.batches.transitions import Transitions
from rlx.data.dataset import Dataset
from rlx.dynamics.ensemble import Ensemble
from rlx.evaluation import fqe
from rlx.evaluation.model_based import model_based_estimate, natural_horizon
from rlx.evaluation.policies import StackPolicy
from rlx.evaluation.valuation import Valuation
from rlx.training.data import TrainingData

log = logging.getLogger("rlx")


def discounts(method: str, config: Config) -> list[float]:
    """Each member's discount under this method."""
    discount = getattr(config.eval.ope, method).discount
    return np.broadcast_to(config.train.discount if discount is None else discount, len(config.train.seeds)).tolist()


def check_estimates(config: Config, dataset: Dataset) -> Iterator[str]:
    """Refuse the estimates that cannot be made, and yield a warning for each that would mislead."""
    ope, name = config.eval.ope, config.model.model_name
    if ope.methods and dataset.rewards is None:
        raise ConfigError("An off-policy estimate needs rewards. Set data.reward or data.reward_fn.")
    if "fqe" in ope.methods:
        discount = max(discounts("fqe", config))
        fqe.check_policy(registry.algorithm_class(name, discrete=dataset.spaces.discrete))
        if discount == 1 and not dataset.terminals.any():
            raise ConfigError("With no terminals and no discount, values have no limit. Lower eval.ope.fqe.discount.")
        if discount < 1 and (left := fqe.unreached(ope.fqe, discount)) > 0.02:
            yield (
                f"FQE makes too few backups for a discount of {discount:g}: up to {left:.0%} of its starting error "
                "stays. Raise eval.ope.fqe.train_steps, or lower its update_freq."
            )
    if "mb_ope" in ope.methods and (steps := ope.mb_ope.episode_steps):
        discount = max(discounts("mb_ope", config))
        weights = discount ** np.arange(natural_horizon(dataset, discount))
        if (share := weights[:steps].sum() / weights.sum()) < 0.9:
            yield (
                f"Rollouts of {steps:,} steps carry only {share:.0%} of an episode's discounted weight, so mb_ope "
                "favours policies that earn early. Raise eval.ope.mb_ope.episode_steps, or set it to null."
            )


def estimate(method: str, policy: StackPolicy, data: TrainingData, dynamics: Ensemble | None) -> list[Valuation]:
    """Each member's value, in the data's rewards, from all its start states. `data.config` is the stack's."""
    config, rows = data.config, Transitions(data.dataset, data.units, data.device)
    ope, gammas = config.eval.ope, discounts(method, config)
    with threads(config.train.threads):
        if method == "fqe":
            if ope.fqe.train_steps >= 1000:
                log.info(f"Estimating values by FQE, in {ope.fqe.train_steps:,} updates.")
            return fqe.fitted_q_evaluation(policy, rows, ope.fqe, gammas, config.eval.seed)
        assert dynamics
        return model_based_estimate(policy, data.world(dynamics), rows, ope.mb_ope, gammas, config.eval.seed)


def estimate_metrics(method: str, values: Sequence[Valuation]) -> dict[str, list[float]]:
    columns = {
        method if name == "value" else f"{method}_{name}": column
        for name, column in zip(Valuation._fields, zip(*values, strict=True), strict=True)
    }
    return {name: list(column) for name, column in columns.items() if None not in column}
