"""How a task is shown to a policy that observes it."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlx.core.errors import ConfigError, suggest
from rlx.core.spaces import Layout, flatten

Task = dict[str, float]


def whole_task(task: Any, default: Task) -> Task:
    """Checked, and with the default for each parameter that it leaves out."""
    known = f"It has {', '.join(default)}." if default else "It has none; give it sample_tasks and set_task."
    if not isinstance(task, Mapping):
        raise ConfigError(f"A task is a mapping of the environment's parameters to numbers, not {task!r}. {known}")
    for name, value in task.items():
        if name not in default:
            raise ConfigError(f"The environment has no task parameter {name}. {suggest(str(name), default)} {known}")
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise ConfigError(f"The task's {name} must be a finite number, but is {value!r}.")
        if value <= 0 and any(word in name for word in ("mass", "length")) and default[name] > 0:
            raise ConfigError(f"The task's {name} must be above 0, but is {value}.")
    return default | {name: float(value) for name, value in task.items()}


@dataclass(frozen=True)
class TaskView:
    """The observation is flat, and ends with each parameter's change from its default, in units of that default."""

    layout: Layout
    """Of the observation without the task."""
    defaults: Task

    def observed(self, observations: Any, task: Task) -> np.ndarray:
        """One observation, or rows of them, with a whole task."""
        shown = [(task[name] - usual) / (abs(usual) or 1) for name, usual in self.defaults.items()]
        flat = flatten(self.layout, observations)
        return np.concatenate([flat, np.broadcast_to(shown, (*flat.shape[:-1], len(shown)))], axis=-1)
