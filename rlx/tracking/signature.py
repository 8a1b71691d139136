"""What a policy takes and gives as an MLflow model, in the form that an `MLmodel` file holds."""

import json

from rlx.data.units import Units


def signature(units: Units) -> dict[str, str]:
    """A column for each reading. With a history, a cell is a list of steps."""
    spaces = units.spaces
    previous = [f"previous_{name}" for name in spaces.action_names] if units.previous_actions else []
    cell = {"type": "double"} if units.history == 1 else {"type": "array", "items": {"type": "double"}}
    choices = spaces.action_values
    actions = {
        "dtype": "int64" if choices and all(value % 1 == 0 for value in choices) else "float64",
        "shape": [-1] if choices else [-1, len(spaces.action_names)],
    }
    parts = {
        "inputs": [{**cell, "name": name, "required": True} for name in (*spaces.observation_names, *previous)],
        "outputs": [{"type": "tensor", "tensor-spec": actions}],
        "params": [{"name": "unfamiliar", "type": "boolean", "default": False, "shape": None}],
    }
    return {name: json.dumps(part) for name, part in parts.items()}
