"""Value networks."""

import torch
from torch import Tensor

from rlx.nets.mlp import MLP


class Critics(MLP):
    """Several Q(s, a) for each member."""

    def __call__(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Shape: [member, critic, batch]."""
        if "encoder" in self.modules:
            return self._encoded(observations, actions).view(*self.flat.shape[:2], -1)
        return self.forward(torch.cat([observations, actions], dim=1)).view(*self.flat.shape[:2], -1)

    def at_many(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Many actions in each state: [member, action, sample, batch] to [member, critic, sample, batch].

        In torch, the state's share of the first layer is computed once.
        """
        if self.modules or self._library(actions):
            states = observations[:, :, None].expand(-1, -1, *actions.shape[2:])
            return self(states.flatten(2), actions.flatten(2)).unflatten(2, actions.shape[2:])
        for_state, for_action = self.parts[0].split([observations.shape[1], actions.shape[1]], dim=2)
        state = torch.baddbmm(self.parts[1], for_state, self.for_copies(observations))
        hidden = torch.bmm(for_action, self.for_copies(actions.flatten(2))).unflatten(2, actions.shape[2:])
        return self._onward((hidden + state[:, :, None]).flatten(2)).view(*self.flat.shape[:2], *actions.shape[2:])

    def with_slopes(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Q, and ∇ₐQ as [member, critic, action, batch], which can itself be differentiated."""
        copied_actions = self.for_copies(actions).detach().requires_grad_()
        inputs = torch.cat([self.for_copies(observations), copied_actions], dim=1)
        q = self.each(inputs) if self.modules else self._in_torch(inputs)
        (slopes,) = torch.autograd.grad(q.sum(), copied_actions, create_graph=True)
        return q.view(*self.flat.shape[:2], -1), slopes.unflatten(0, self.flat.shape[:2])


class Value(MLP):
    """V(s)."""

    def __call__(self, observations: Tensor) -> Tensor:
        """Shape: [member, batch]."""
        return self.forward(observations).squeeze(1)


class Values(MLP):
    """Several V(s) for each member."""

    def __call__(self, observations: Tensor) -> Tensor:
        """Shape: [member, copy, batch]."""
        return self.forward(observations).view(*self.flat.shape[:2], -1)
