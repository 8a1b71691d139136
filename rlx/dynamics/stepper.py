"""A hybrid ensemble's step with its constants worked out, for rollouts of many small steps with gradients."""

import torch
from torch import Tensor

from rlx.dynamics.ensemble import Ensemble


class Stepper:
    """`Ensemble.expect` and `held` for the elites, in few calls. Gradients reach the inputs, and not the weights.

    It holds the ensemble as it is now. Rows are [member, feature, row], and row r always goes to elite r % elites.
    """

    def __init__(self, model: Ensemble, members: int) -> None:
        assert model.linear
        self._model, self._members = model, members
        self._network = model.network.first(model.elites)
        self._weights, self._biases = (part.detach()[: model.elites] for part in model.linear.parts)
        self._gain = torch.where(model.inputs.spread > 0, 1 / model.inputs.spread, 0)
        self._center, self._spread = model.targets.center[:, :-1], model.targets.spread[:, :-1]
        self._low, self._high = model.limits[0, :, :-1]

    def by_model(self, values: Tensor) -> Tensor:
        """[member, feature, row] to [elite, feature, member * row / elites]."""
        return values.unflatten(2, (-1, self._model.elites)).permute(3, 1, 0, 2).flatten(2)

    def by_member(self, values: Tensor) -> Tensor:
        return values.unflatten(2, (self._members, -1)).permute(2, 1, 3, 0).flatten(2)

    def offsets(self, uniform: Tensor) -> tuple[Tensor, ...]:
        """What each step adds to the outputs: the targets' mean and a residual. `uniform` is [member, step, row]."""
        return (self._model.residuals_at(uniform) + self._center).unbind(1)

    def step(self, observations: Tensor, applied: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
        """The next readings, and the logit of a terminal as [member, 1, row]."""
        model = self._model
        inputs = self.by_model((model.features(observations, applied) - model.inputs.center) * self._gain)
        outputs = torch.baddbmm(self._network.each(inputs) + self._biases, self._weights, inputs)
        changes, _, logit = self.by_member(outputs).split([offset.shape[1], 1, 1], dim=1)
        origin = offset + model.frames.readings(observations) if model.local else offset
        return torch.addcmul(origin, changes, self._spread).clamp(self._low, self._high), logit
