"""Phase `b`: a Gaussian model of the actions that the data takes."""

from torch import Tensor

from rlx.core.members import Members
from rlx.core.state import Stateful
from rlx.data.batches.sampling import Batch
from rlx.data.batches.transitions import Transitions
from rlx.data.units import Units
from rlx.nets.actors import GaussianActor, bounded_log_std, gaussian_log_density
from rlx.nets.inputs import Standardiser
from rlx.phases.base import SAMPLE, EarlyStopping, Phase, adam
from rlx.phases.settings import ModelFit


class Behavior(Stateful):
    def __init__(self, settings: ModelFit, units: Units, members: Members) -> None:
        sizes = (units.input_size, *settings.hidden_sizes, 2 * units.spaces.action_size)
        self.network = GaussianActor(members, "behavior", sizes)
        self.inputs = Standardiser(units.input_size, members.device)

    def __call__(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log σ, each [1, action, row]."""
        mean, raw_log_std = self.network(self.inputs(observations))
        return mean.tanh(), bounded_log_std(raw_log_std)


class BehaviorPhase(Phase):
    title = "the behaviour model"
    Model = Behavior
    batch_fields = ("observations", "actions")

    def __init__(self, model: Behavior, settings: ModelFit, members: Members, total_steps: int) -> None:
        self.model = model
        self.optimizer = adam(members, model.network, learning_rate=settings.learning_rate)
        self.stopping = EarlyStopping([model.network])

    def begin(self, data: Transitions) -> None:
        self.model.inputs.fit(data.sample(SAMPLE, ["observations"]).observations)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        loss = self.errors(batch)
        self.optimizer.step(loss)
        return {"loss": loss}

    def errors(self, held_out: Batch) -> Tensor:
        """-E[log b(a|s)]."""
        return -gaussian_log_density(held_out.actions, *self.model(held_out.observations)).mean(dim=1)
