"""What a policy takes and gives as an MLflow model, in the form that an `MLmodel` file holds."""

import json

from rlx.data.units import Units


def model_inputs(units: Units) -> dict[str, tuple[str, tuple[int, ...]]]:
    """The type of each of an exported model's inputs, and the shape of one row of it."""
    spaces, steps = units.spaces, () if units.history == 1 else (units.history,)
    sizes = {"observations": spaces.observation_size, "previous_actions": spaces.action_size * units.previous_actions}
    images = {name: ("uint8", (*steps, *part.shape)) for name, part in spaces.image_inputs.items()}
    return {name: ("float64", (*steps, size)) for name, size in sizes.items() if size} | images


def signature(units: Units) -> dict[str, str]:
    """A column for each reading. With a history, a cell is a list of steps. With images, each input is a tensor."""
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
    if spaces.images:
        parts["inputs"] = [
            {"type": "tensor", "name": name, "tensor-spec": {"dtype": dtype, "shape": [-1, *shape]}}
            for name, (dtype, shape) in model_inputs(units).items()
        ]
    return {name: json.dumps(part) for name, part in parts.items()}
