"""D2C's names, over rlx's engine. `docs/d2c.md` lists what differs.

The engine works in the data's own units. A D2C script works in scaled ones, so each class here converts at its edge.
"""

from rlx.d2c.agent import make_agent
from rlx.d2c.buffer import ReplayBuffer
from rlx.d2c.data import Data, DataMix, DataNoise
from rlx.d2c.dynamics import make_dynamics
from rlx.d2c.evaluator import benchmark_env, bm_eval
from rlx.d2c.learned_env import LeaEnv
from rlx.d2c.ope import make_ope, register_ope
from rlx.d2c.scalers import MinMaxScaler, Scaler, StandardScaler, create_scaler, register_scaler
from rlx.d2c.settings import ConfigBuilder, Flags, abs_file_path, register_dyna
from rlx.d2c.trainer import Trainer

__all__ = [
    "ConfigBuilder",
    "Data",
    "DataMix",
    "DataNoise",
    "Flags",
    "LeaEnv",
    "MinMaxScaler",
    "ReplayBuffer",
    "Scaler",
    "StandardScaler",
    "Trainer",
    "abs_file_path",
    "benchmark_env",
    "bm_eval",
    "create_scaler",
    "make_agent",
    "make_dynamics",
    "make_ope",
    "register_dyna",
    "register_ope",
    "register_scaler",
]
