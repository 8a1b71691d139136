"""SB3's logs as rlx's metrics."""

import math
import numbers
from typing import Any

from stable_baselines3.common.logger import KVWriter


class Logs(KVWriter):
    """The latest value of each, as SB3's own logger keeps."""

    def __init__(self) -> None:
        self._latest: dict[str, float] = {}

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, Any], step: int = 0) -> None:
        for key, value in key_values.items():
            # A metric that is not finite would mark the run as diverged, and a sound explained_variance may be NaN.
            if isinstance(value, numbers.Real) and math.isfinite(value):
                self._latest[key.removeprefix("train/")] = float(value)

    def take(self) -> dict[str, float]:
        taken, self._latest = self._latest, {}
        return taken
