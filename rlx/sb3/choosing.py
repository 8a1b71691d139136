"""The strategy that a config names."""

from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from rlx.algorithms.sb3 import SB3Params
from rlx.online.strategy import Strategy
from rlx.sb3.naming import algorithm_class
from rlx.sb3.off_policy import OffPolicy
from rlx.sb3.on_policy import OnPolicy


def strategy_for(params: SB3Params) -> Strategy:
    algorithm = algorithm_class(params.algorithm)
    return (OnPolicy if issubclass(algorithm, OnPolicyAlgorithm) else OffPolicy)(algorithm, **params.arguments)
