"""The Decision Transformer (Chen et al. 2021)."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlx.algorithms.base import Algorithm, Cues, Metrics, Setup
from rlx.algorithms.registry import register
from rlx.core.errors import ConfigError
from rlx.core.settings import PerMember, Positive, Range, Sizes
from rlx.data.batches.sampling import Batch
from rlx.data.batches.transitions import Transitions
from rlx.data.batches.windows import window
from rlx.data.chunks import evenly_spaced
from rlx.nets.mlp import MLP
from rlx.nets.modules import Network

_WINDOWS = ("returns_to_go", "times", "observations", "actions", "present")
_WAVES = 4
"""A time is shown as so many cosines, the slowest of which turns by half over the longest episode."""
_SAMPLE = 100_000


@dataclass(frozen=True, kw_only=True)
class DTParams:
    """Decision Transformer: clone the log given the return that followed, and then ask for a high return."""

    target_return: float | None = None
    """The return to ask for over an episode, in the data's own rewards. By default, the log's best."""
    context: Annotated[int, Range(at_least=1, at_most=1000)] = 20
    """K, the latest steps that the transformer sees."""
    blocks: Annotated[int, Range(at_least=1, at_most=100)] = 3
    """Each is attention and then an MLP."""
    heads: Annotated[int, Range(at_least=1, at_most=256)] = 1
    dropout: Annotated[float, Range(at_least=0, below=1)] = 0.0
    """The paper's is 0.1. Above 0, train.cuda_graphs is refused."""
    warmup_share: Annotated[PerMember, Range(above=0, at_most=1)] = 0.1
    """The learning rate rises from 0 over this share of the run."""
    max_gradient_norm: Positive = 0.25
    actor_hidden_sizes: Sizes = (128,)
    """Of the network that embeds an observation. The last is the transformer's width."""
    actor_learning_rate: Positive = 1e-4

    def __post_init__(self) -> None:
        if not self.actor_hidden_sizes or self.actor_hidden_sizes[-1] % self.heads:
            raise ConfigError(
                f"The last of hp.actor_hidden_sizes is dt's width, so it must be a multiple of hp.heads, {self.heads}."
            )


def sequence_loss(chosen: Tensor, logged: Tensor, present: Tensor) -> Tensor:
    """L = the mean of (π - a)² over action dimensions, and over the steps that are present.

    Shapes: chosen, logged [member, action, step, batch]; present [member, step, batch]; result [member].
    """
    return ((chosen - logged).square().mean(dim=1) * present).sum(dim=(1, 2)) / present.sum(dim=(1, 2))


class Returns(NamedTuple):
    """What the log says of its returns to go. Each is a number, or a tensor that leads with the member axis."""

    start: Tensor
    slope: Tensor
    """The usual return to go is start + slope × time."""
    spread: Tensor
    """The deviation about that line."""
    steps: Tensor
    """Of the longest episode."""
    best: Tensor
    """The return of the episode that began farthest above the line, had it begun at time 0."""
    low: Tensor
    high: Tensor

    @classmethod
    def of(cls, data: Transitions) -> "Returns":
        dataset = data.dataset
        rows = data.row_numbers(evenly_spaced(len(data), _SAMPLE))
        firsts = data.start_rows(len(dataset)) if data.rows is None else np.unique(dataset.episode_bounds(data.rows)[0])
        (returns, times), (totals, starts) = (
            (found.returns_to_go[0].double(), found.times[0].double())
            for found in (data.at(each[None], ("returns_to_go", "times")) for each in (rows, firsts))
        )
        slope = ((times - times.mean()) * returns).mean() / times.var(correction=0).clamp(min=1e-12)
        excess = returns - slope * times
        spread = excess.std(correction=0).maximum(1e-6 * returns.abs().max()).clamp(min=1e-30)
        steps = returns.new_tensor(np.diff(dataset.episode_starts).max())
        low, high = torch.cat([returns, totals]).aminmax()
        return cls(excess.mean(), slope, spread, steps, (totals - slope * starts).max(), low, high)

    def standardised(self, returns: Tensor, times: Tensor) -> Tensor:
        """In deviations from the line, since otherwise a return to go would mostly tell the time."""
        return (returns.clamp(self.low, self.high) - self.start - self.slope * times) / self.spread


class Block(nn.Module):
    """Causal self-attention and an MLP, each after a layer norm."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.into_attention = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out_of_attention = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )

    def forward(self, tokens: Tensor, mask: Tensor, kept: slice) -> Tensor:
        """[row, token, width] to the same, for the `kept` tokens."""
        queries, keys, values = self.into_attention(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        scores = queries[:, :, kept] / math.sqrt(keys.shape[3]) @ keys.mT + mask[kept]
        attended = (self.dropout(scores.softmax(dim=3)) @ values).transpose(1, 2).flatten(2)
        tokens = tokens[:, kept] + self.dropout(self.out_of_attention(attended))
        return tokens + self.dropout(self.mlp(tokens))


class Transformer(nn.Module):
    """Each step is three tokens: the return to go, the observation and the action. Actions are read at the second."""

    def __init__(self, params: DTParams, action_size: int) -> None:
        super().__init__()
        width = params.actor_hidden_sizes[-1]
        self.returns, self.actions = nn.Linear(1, width), nn.Linear(action_size, width)
        self.times = nn.Linear(_WAVES, width, bias=False)
        self.places = nn.Parameter(0.02 * torch.randn(params.context, width))
        self.into = nn.Sequential(nn.LayerNorm(width), nn.Dropout(params.dropout))
        self.blocks = nn.ModuleList(Block(width, params.heads, params.dropout) for _ in range(params.blocks))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, action_size), nn.Tanh())
        for layer in (self.times, *self.blocks.modules()):
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.02)

    def forward(self, returns: Tensor, times: Tensor, states: Tensor, actions: Tensor) -> Tensor:
        """All are [row, step, feature]. Times run from 0 to 1, and the states are embedded already."""
        waves = (math.pi * times * torch.arange(1, _WAVES + 1, device=times.device)).cos()
        when = self.times(waves) + self.places[: times.shape[1]]
        wanted = self.returns(returns)
        # The observation's token holds the return too. Through attention alone, it can be lost for good in some states.
        tokens = torch.stack([wanted, states + wanted, self.actions(actions)], dim=2) + when[:, :, None]
        tokens = self.into(tokens.flatten(1, 2))
        mask = tokens.new_full((tokens.shape[1],) * 2, -torch.inf).triu(1)
        for depth, block in enumerate(self.blocks, start=1):
            tokens = block(tokens, mask, slice(1, None, 3) if depth == len(self.blocks) else slice(None))
        return self.head(tokens)


@register
class DT(Algorithm):
    name = "dt"
    Params = DTParams
    acts_with = ("embedding", "transformer", "returns")
    acts_on_rewards = True
    defaults = {"train.batch_size": 64}

    def __init__(self, params: DTParams, setup: Setup) -> None:
        members, action, sizes = setup.members, setup.action_size, params.actor_hidden_sizes
        self._params, self._setup, self._warmup = params, setup, members.values(params.warmup_share)
        self.batch_fields = tuple(window(name, params.context) for name in _WINDOWS)
        self.embedding = MLP(members, "embedding", (setup.observation_size, *sizes, sizes[-1]))
        examples = [torch.zeros(2, 1, size) for size in (1, 1, sizes[-1], action)]
        self.transformer = Network(members, "transformer", lambda: Transformer(params, action), examples)
        self.optimizer = setup.adam(
            self.transformer,
            self.embedding,
            learning_rate=params.actor_learning_rate,
            max_norm=params.max_gradient_norm,
        )
        self.returns = torch.ones(len(members), len(Returns._fields), device=members.device)
        """Each member's `Returns`, from the first update on."""
        self._steps: deque[list[Tensor]] = deque(maxlen=params.context)
        self.reset()

    def between_updates(self, step: int) -> None:
        if step == 0:
            self.returns.copy_(torch.stack(Returns.of(self._setup.data().transitions)))

    def _predict(self, returns: Tensor, times: Tensor, observations: Tensor, actions: Tensor) -> Tensor:
        """Each step's action. All are [member, ..., step, batch], as a batch's windows are."""
        log = Returns(*self.returns.T[:, :, None, None])
        states = self.embedding.forward(observations.flatten(2)).unflatten(2, observations.shape[2:])
        inputs = log.standardised(returns, times)[:, None], (times / log.steps)[:, None], states, actions
        return self.transformer.run(*(each.transpose(1, 3) for each in inputs)).transpose(1, 3)

    def update(self, batch: Batch) -> Metrics:
        returns, times, observations, actions, present = (batch.window(n, self._params.context) for n in _WINDOWS)
        loss = sequence_loss(self._predict(returns, times, observations, actions), actions, present)
        warmed = (batch.progress + 1 / self._setup.total_steps) / self._warmup
        self.optimizer.step(loss, rate_scale=warmed.clamp(max=1))
        return {"actor_loss": loss}

    def reset(self) -> None:
        self._steps.clear()
        self._time = 0

    def act_on(self, observations: Tensor, cues: Cues) -> Tensor:
        log, (members, _, rows) = Returns(*self.returns.T), observations.shape
        if self._time >= log.steps.nan_to_num().max():  # the log knows no later time, so a new episode begins
            self.reset()
        if self._steps:
            assert cues.rewards is not None and cues.actions is not None
            to_go, self._steps[-1][-1] = self._steps[-1][0] - cues.rewards, cues.actions
        else:
            target = self._params.target_return
            to_go = (log.best if target is None else torch.full_like(log.best, target))[:, None].expand(-1, rows)
        unknown = observations.new_zeros(members, self._setup.action_size, rows)  # no token sees a later one
        self._steps.append([to_go.double(), observations.new_full((members, rows), self._time), observations, unknown])
        self._time += 1
        return self._predict(*(torch.stack(part, dim=-2).float() for part in zip(*self._steps, strict=True)))[:, :, -1]
