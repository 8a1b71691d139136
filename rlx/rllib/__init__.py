"""Each registered algorithm as an RLlib `Algorithm`, such as `IQL` with `IQLConfig`.

Importing this package makes them known to Tune, as "rlx.iql" and so on, and lets `Algorithm.from_checkpoint` open
the folders of runs and sweeps.
"""

from rlx.algorithms import registry
from rlx.rllib.classes import algorithm_class, register_with_tune
from rlx.rllib.from_run import from_run, is_rlx_folder
from rlx.rllib.ray_internals import divert_from_checkpoint
from rlx.rllib.tasks import with_tasks

__all__ = ["algorithm_class", "register_with_tune", "with_tasks"]


def __getattr__(attribute: str) -> type:
    for name in registry.names():
        algorithm = algorithm_class(name)
        for found in (algorithm, algorithm.config_class):
            if found.__name__ == attribute:
                return found
    raise AttributeError(f"rlx.rllib has no class {attribute}")


register_with_tune()
divert_from_checkpoint(is_rlx_folder, from_run)
