"""Phase `q`: the value of the policy that made the data, by backups through the logged next actions."""

import torch
from torch import Tensor

from rlx.core.members import Members
from rlx.data.batches.sampling import Batch
from rlx.data.batches.transitions import Transitions
from rlx.data.units import Units
from rlx.nets import fitted_q
from rlx.phases.base import SAMPLE, Phase
from rlx.phases.settings import QFit


class BehaviorQ(fitted_q.ScaledQ):
    def __init__(self, settings: QFit, units: Units, members: Members) -> None:
        super().__init__(members, units.input_size, units.spaces.action_size, settings.hidden_sizes, critics=2)


def _usable(batch: Batch) -> Tensor:
    """A step cut off by a time limit has no next action to back up from."""
    return torch.maximum(batch.next_action_known, batch.terminals)


class QPhase(Phase):
    title = "the data's Q"
    Model = BehaviorQ
    batch_fields = (*fitted_q.FIELDS, "next_actions", "next_action_known", "terminals")

    def __init__(self, model: BehaviorQ, settings: QFit, members: Members, total_steps: int) -> None:
        assert settings.discount is not None
        self.model, self.discount = model, settings.discount
        interval = fitted_q.backup_interval(total_steps, self.discount)
        self.backups = fitted_q.Backups(model, members.values(settings.learning_rate), [interval])

    def begin(self, data: Transitions) -> None:
        sample = data.sample(SAMPLE, fitted_q.sample_fields(self.discount))
        self.model.calibrate(0, sample, self.discount, data.dataset)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": self.backups.step(batch, batch.next_actions, _usable(batch))}

    def errors(self, held_out: Batch) -> Tensor:
        """The squared error of one backup, as a share of the values' variance. It does not say when to stop."""
        q, next_q = (
            self.model(held_out.observations, held_out.actions),
            self.model(held_out.next_observations, held_out.next_actions),
        )
        return fitted_q.backup_loss(q, next_q, held_out, _usable(held_out)) / (2 * self.model.levels[:, 1] ** 2)
