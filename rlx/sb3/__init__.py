"""Stable-Baselines3's algorithms as online strategies, for `rlx.train_online`."""

import importlib.util

from rlx.core.errors import UserError

if not importlib.util.find_spec("stable_baselines3"):
    raise UserError("This needs Stable-Baselines3. Install rlx with its extra: pip install 'path/to/rlx[sb3]'.")

from rlx.sb3.managed import Managed
from rlx.sb3.off_policy import OffPolicy
from rlx.sb3.on_policy import OnPolicy

__all__ = ["Managed", "OffPolicy", "OnPolicy"]
