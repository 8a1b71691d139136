"""The hooks by which a plugin takes part in training."""

from typing import TYPE_CHECKING

from torch import Tensor

from rlx.core.state import Stateful
from rlx.data.sampling import Batch
from rlx.nets.weights import Weights

if TYPE_CHECKING:
    from rlx.envs.rollout import TransitionBatch
    from rlx.online.strategy import Context, Experience, Strategy


class Plugin(Stateful):
    """Override the hooks that you need. Tensors in public attributes are checkpointed, so make them in `attach`."""

    def attach(self, strategy: "Strategy", context: "Context") -> None:
        """Called once, after the strategy is built."""

    def before_experience(self, experience: "Experience") -> None: ...

    def after_step(self, batch: "TransitionBatch") -> None:
        """Called for each training step, after the strategy has had it."""

    def edit_batch(self, batch: Batch) -> Batch:
        """The batch that the next update gets."""
        return batch

    def edit_gradient(self, network: Weights, gradient: Tensor) -> None:
        """Add the gradient of a further loss, in place. It is shaped as `network.flat`."""

    def after_experience(self, experience: "Experience") -> None: ...

    def uses(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(Plugin, hook)
