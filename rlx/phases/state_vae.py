"""Phase `vae_s`: a variational autoencoder of single observations (Kingma and Welling 2013)."""

import torch
from torch import Tensor

from rlx.core.members import Members
from rlx.core.state import Stateful
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.data.batches.transitions import Transitions
from rlx.data.units import Units
from rlx.nets.actors import GaussianActor, bounded_log_std
from rlx.nets.inputs import Standardiser
from rlx.nets.mlp import MLP
from rlx.phases.base import SAMPLE, EarlyStopping, Phase, adam
from rlx.phases.settings import VAEFit

_DECODER_STD = 0.1
"""In units of each column's deviation."""


def negative_elbo(values: Tensor, decoded: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """‖s - ŝ‖² / 2σ² + KL(N(μ, σ_z) ‖ N(0, 1)), without constants.

    Shapes: all [1, feature, row]; result [1, row].
    """
    divergence = 0.5 * (mean.square() + (2 * log_std).exp() - 1) - log_std
    return (values - decoded).square().sum(dim=1) / (2 * _DECODER_STD**2) + divergence.sum(dim=1)


class StateVAE(Stateful):
    def __init__(self, settings: VAEFit, units: Units, members: Members) -> None:
        self._size, hidden, latent = units.spaces.observation_size, settings.hidden_sizes, settings.latent_size
        self.encoder = GaussianActor(members, "encoder", (self._size, *hidden, 2 * latent))
        self.decoder = MLP(members, "decoder", (latent, *hidden, self._size))
        self.inputs = Standardiser(self._size, members.device)
        self.usual = torch.ones(1, device=members.device)
        """The surprise that 99% of the data stays below."""

    def latest(self, observations: Tensor) -> Tensor:
        return observations[:, -self._size :]

    def surprise(self, observations: Tensor, noise: Tensor | float = 0.0) -> Tensor:
        values = self.inputs(self.latest(observations))
        mean, raw_log_std = self.encoder(values)
        log_std = bounded_log_std(raw_log_std)
        return negative_elbo(values, self.decoder.forward(mean + log_std.exp() * noise), mean, log_std)

    @torch.no_grad()
    def distance(self, observations: Tensor) -> Tensor:
        """Above 1 for an observation that is stranger than 99% of the data. Shape: [1, row]."""
        return self.surprise(observations) / self.usual


class StateVAEPhase(Phase):
    title = "the state VAE"
    Model = StateVAE
    batch_fields = ("observations",)

    def __init__(self, model: StateVAE, settings: VAEFit, members: Members, total_steps: int) -> None:
        self.model, self._latent_size = model, settings.latent_size
        self.optimizer = adam(members, model.encoder, model.decoder, learning_rate=settings.learning_rate)
        self.stopping = EarlyStopping([model.encoder, model.decoder])

    def noise(self) -> dict[str, Noise]:
        return {"latent": Noise((self._latent_size,))}

    def begin(self, data: Transitions) -> None:
        self.model.inputs.fit(self.model.latest(data.sample(SAMPLE, self.batch_fields).observations))

    def update(self, batch: Batch) -> dict[str, Tensor]:
        loss = self.model.surprise(batch.observations, batch.noise["latent"]).mean(dim=1)
        self.optimizer.step(loss)
        return {"loss": loss}

    def errors(self, held_out: Batch) -> Tensor:
        return self.model.surprise(held_out.observations).mean(dim=1)

    def end(self, data: Transitions, errors: Tensor) -> Tensor:
        surprise = self.model.surprise(data.sample(SAMPLE, self.batch_fields).observations)
        self.model.usual.copy_(surprise.quantile(0.99).clamp(min=1e-12))
        return errors.mean()
