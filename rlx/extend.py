"""What an algorithm of your own is written with. `examples/` has one."""

from rlx.algorithms.base import TRANSITION, Algorithm, Cues, Metrics, Setup
from rlx.algorithms.registry import register
from rlx.core.settings import Count, NonNegative, PerMember, Positive, Range, Sizes
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.data.batches.windows import window
from rlx.nets.actors import TanhActor
from rlx.nets.critics import Critics, Value
from rlx.nets.mlp import MLP
from rlx.nets.modules import Network

__all__ = [
    "MLP",
    "TRANSITION",
    "Algorithm",
    "Batch",
    "Count",
    "Critics",
    "Cues",
    "Metrics",
    "Network",
    "Noise",
    "NonNegative",
    "PerMember",
    "Positive",
    "Range",
    "Setup",
    "Sizes",
    "TanhActor",
    "Value",
    "register",
    "window",
]  # fmt: skip
