"""Any `torch.nn.Module`, stacked over members. Each member's runs by itself, so none depends on another."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from rlx.core.errors import ConfigError
from rlx.core.members import Members
from rlx.core.state import Stateful
from rlx.core.streams import stream
from rlx.nets.weights import Weights


@contextlib.contextmanager
def _seeded(device: torch.device, seed: int, name: str, number: int = 0) -> Iterator[None]:
    """Torch's own random numbers from a stream. The program's are left as they were."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        generator = (
            torch.cuda.default_generators[device.index or 0] if device.type == "cuda" else torch.default_generator
        )
        generator.manual_seed(int(stream(seed, name, number).integers(2**63)))
        yield


class StackedModule(Stateful):
    """All of a module but the weights that it learns, which lie in the flat buffer of the `Weights` that owns it."""

    def __init__(
        self, members: Members, name: str, make: Callable[[], torch.nn.Module], examples: Sequence[Tensor], copies: int
    ) -> None:
        """`examples` are inputs of one module, on which it is tried."""
        self._name, self._seeds, made = name, members.seeds, []
        for seed in members.seeds:
            for number in range(copies):
                with _seeded(torch.device("cpu"), seed, name, number):
                    made.append(self._built(make, examples))
        module = made[0]
        with _seeded(torch.device("cpu"), 0, name):
            self._names, self._random, self.output_shape = self._tried(copy.deepcopy(module), examples)
        tensors = [dict(each.named_parameters()) | dict(each.named_buffers()) for each in made]
        stacked = {
            key: torch.stack([own[key].detach() for own in tensors]).unflatten(0, (-1, copies)).to(members.device)
            for key in tensors[0]
        }
        self._initial = [stacked.pop(key) for key in self._names]
        self.buffers = stacked
        """[member, copy, ...]: running statistics, and weights that are frozen or unused."""
        self.draws = torch.zeros(len(members), dtype=torch.int64)
        """How many passes have drawn random numbers, as dropout does."""
        self._run: Callable[..., Tensor] = _Runner(module.to(members.device))

    def _built(self, make: Callable[[], torch.nn.Module], examples: Sequence[Tensor]) -> torch.nn.Module:
        try:
            module = make()
            if isinstance(module, torch.nn.Module):
                with torch.no_grad():  # a lazy layer gets its weights now
                    module.eval()(*examples)
                return module
        except ConfigError:
            raise
        except Exception as error:
            shapes = " and ".join(str(list(example.shape)) for example in examples)
            raise ConfigError(f"The module for {self._name} cannot be made and run on {shapes}: {error!r}") from error
        raise ConfigError(f"The module for {self._name} must be a torch.nn.Module, but is a {type(module).__name__}.")

    def _tried(self, module: torch.nn.Module, examples: Sequence[Tensor]) -> tuple[list[str], bool, tuple[int, ...]]:
        """The weights that it uses, whether it draws random numbers in training, and its output's shape."""
        before = torch.get_rng_state()
        module.eval()(*examples)
        if not torch.equal(before, torch.get_rng_state()):
            raise ConfigError(f"The module for {self._name} draws random numbers even in eval mode, so it cannot act.")
        learned = {key: weight for key, weight in module.named_parameters() if weight.requires_grad}
        with torch.enable_grad():
            output = module.train()(*examples)
            if not isinstance(output, Tensor) or {weight.dtype for weight in learned.values()} - {torch.float32}:
                raise ConfigError(f"The module for {self._name} must have float32 weights, and return one tensor.")
            found = torch.autograd.grad(output.sum(), list(learned.values()), allow_unused=True) if learned else ()
        used = [key for key, gradient in zip(learned, found, strict=True) if gradient is not None]
        return used, not torch.equal(before, torch.get_rng_state()), tuple(output.shape)

    def take_initial(self) -> list[Tensor]:
        """The starting values of the weights that it learns, each [member, copy, ...]."""
        initial, self._initial = self._initial, []
        return initial

    def __len__(self) -> int:
        return len(self._names)

    def with_buffers(self, change: Callable[[Tensor], Tensor]) -> Self:
        other = copy.copy(self)
        other.buffers = {key: change(value) for key, value in self.buffers.items()}
        return other

    def follow(self, online: "StackedModule") -> None:
        """A target's statistics are copied, and not averaged."""
        for key, value in self.buffers.items():
            value.copy_(online.buffers[key])

    def __call__(self, parts: Sequence[Tensor], inputs: Sequence[Tensor], *, count: int, learns: bool) -> Tensor:
        """`count` modules' outputs, stacked. Each input has a slice for each of them, or for each member.

        A module is in training mode only while gradients are being taken for its own weights.
        """
        training, copies, outputs = learns and torch.is_grad_enabled(), count // len(self._seeds), []
        weights = [part.unbind() for part in parts]
        for index in range(count):
            member, number = divmod(index, copies)
            held = {key: value[member, number] for key, value in self.buffers.items()}
            buffers = {key: value.clone() for key, value in held.items()} if training else held
            own = [given[index * given.shape[0] // count] for given in inputs]
            with (
                self._drawing(member, number, own[0].device) if training and self._random else contextlib.nullcontext()
            ):
                learned = {key: each[index] for key, each in zip(self._names, weights, strict=True)}
                outputs.append(self._run(learned | buffers, own, training))
            for key, value in held.items() if training else ():
                value.copy_(buffers[key].detach())
        if training and self._random:
            self.draws += 1
        return torch.stack(outputs)

    def _drawing(self, member: int, number: int, device: torch.device) -> contextlib.AbstractContextManager[None]:
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise ConfigError(f"The module for {self._name} draws random numbers. Set train.cuda_graphs=false.")
        return _seeded(device, self._seeds[member], f"{self._name}/draws/{number}", int(self.draws[member]))


class _Runner:
    """Holds the module's code. Its own weights are never read, so it is no state."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module.requires_grad_(False)

    def __call__(self, tensors: dict[str, Tensor], inputs: Sequence[Tensor], training: bool) -> Tensor:
        return torch.func.functional_call(self._module.train(training), tensors, tuple(inputs))


class WithModules(Weights):
    """Weights whose last parts are those of some modules, in their order."""

    modules: dict[str, StackedModule]

    def _hold(self, initial: list[Tensor], modules: dict[str, StackedModule]) -> None:
        self.modules, self._own = modules, len(initial)
        initial += [part for module in modules.values() for part in module.take_initial()]
        if not initial:
            raise ConfigError("A network needs weights to learn, and this module has none.")
        Weights.__init__(self, initial)

    def _through(self, role: str, *inputs: Tensor) -> Tensor:
        start = self._own
        for name, module in self.modules.items():
            if name == role:
                parts, first = self.parts[start : start + len(module)], self.parts[0]
                return module(parts, inputs, count=first.shape[0], learns=first.requires_grad)
            start += len(module)
        raise KeyError(role)

    def target(self) -> Self:
        other = super().target()
        other.modules = {role: module.with_buffers(torch.clone) for role, module in self.modules.items()}
        return other

    def followed_by(self, target: Any) -> None:
        for role, module in self.modules.items():
            target.modules[role].follow(module)


class Network(WithModules):
    """A module of your own as a network, which `setup.adam` trains, and checkpoints and exports hold."""

    def __init__(
        self,
        members: Members,
        name: str,
        make: Callable[[], torch.nn.Module],
        example_inputs: Tensor | Sequence[Tensor],
        *,
        copies: int = 1,
    ) -> None:
        """`make` builds the module anew for each member and copy. It is tried on the examples: two rows or more."""
        examples = [example_inputs] if isinstance(example_inputs, Tensor) else list(example_inputs)
        self._hold([], {"network": StackedModule(members, name, make, [each.cpu() for each in examples], copies)})

    def run(self, *inputs: Tensor) -> Tensor:
        """[member, ...] to [member * copy, ...]. Each module gets its member's slice of each input, as it is."""
        return self._through("network", *inputs)

    def __call__(self, *inputs: Tensor) -> Tensor:
        """In a batch's layout: [member, feature, batch] to [member * copy, output, batch]. The module sees rows."""
        return self.run(*(given.mT for given in inputs)).mT
