"""The user's reward, done and cost functions."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlx.core.errors import ConfigError, DataError
from rlx.core.imports import load_function
from rlx.data.ingest.scan import finite
from rlx.data.settings import ReadingSettings

KEYS = ("reward_fn", "done_fn", "cost_fn")
_ARGUMENTS = ("past_a", "s", "a", "next_s")


@dataclass(frozen=True)
class StepFunction:
    key: str
    function: Callable[..., Any]

    def __post_init__(self) -> None:
        if not self._parameters() or not set(self._parameters()) <= set(_ARGUMENTS):
            raise ConfigError(
                f"data.{self.key} takes ({', '.join(self._parameters())}), but its parameters must be named "
                f"from {', '.join(_ARGUMENTS)}: the previous action, the observation, the action and the next one."
            )

    def _parameters(self) -> list[str]:
        parameters = inspect.signature(self.function).parameters.values()
        return [p.name for p in parameters if p.name in _ARGUMENTS or p.default is p.empty]

    def __call__(self, steps: Mapping[str, np.ndarray], locate: Callable[[int], str]) -> np.ndarray:
        """One number for each row. `steps` holds the four arguments, each [row, column]."""
        rows = len(steps["s"])
        try:
            arguments = {name: steps[name].astype(np.float64) for name in self._parameters()}
            values = np.asarray(self.function(**arguments), dtype=np.float64)
        except Exception as error:
            raise DataError(
                f"data.{self.key} raised {type(error).__name__}: {error}. Its arguments are arrays of [row, column]."
            ) from error
        # One number for the whole batch is more likely a sum over the wrong axis than a constant.
        if values.shape not in ((rows,), (rows, 1)):
            raise DataError(f"data.{self.key} must give one value for each of {rows} rows, not shape {values.shape}.")
        values = values.reshape(rows)
        wrong = (values != 0) & (values != 1) if self.key == "done_fn" else ~finite(values)
        if wrong.any():
            expected = "true or false" if self.key == "done_fn" else "finite"
            raise DataError(
                f"data.{self.key} gave {values[wrong][0]} for {locate(int(wrong.argmax()))}, not {expected}."
            )
        return values


def step_functions(settings: ReadingSettings, given: Mapping[str, Callable[..., Any]]) -> dict[str, StepFunction]:
    """By key. `given` are functions passed from Python, which stand in for the names in the settings."""
    named = {key: getattr(settings, key) for key in KEYS if getattr(settings, key)}
    return {key: StepFunction(key, given.get(key) or load_function(name, f"data.{key}")) for key, name in named.items()}
