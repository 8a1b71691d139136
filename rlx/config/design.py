"""The design of an agent's networks, from the keys under `model`."""

import functools
from collections.abc import Callable
from typing import Any

from rlx.config.tree import Config
from rlx.core.design import Design
from rlx.core.errors import ConfigError
from rlx.core.imports import load_function
from rlx.data.units import Units
from rlx.nets.images import ImageEncoder


def design_of(config: Config, units: Units) -> Design:
    model = config.model
    if model.network and (model.activation or model.layer_norm is not None):
        raise ConfigError(
            "model.network takes the MLP's place, so model.activation and layer_norm would have no effect."
        )
    own = _maker("model.encoder", model.encoder, model.encoder_kwargs)
    return Design(
        observation_size=units.input_size,
        activation=model.activation,
        layer_norm=model.layer_norm,
        network=_maker("model.network", model.network, model.network_kwargs),
        encoder=(lambda _: ImageEncoder(units, own)) if units.spaces.images else own,
    )


def _maker(key: str, name: str | None, arguments: dict[str, Any]) -> Callable[..., Any] | None:
    if arguments and not name:
        raise ConfigError(f"{key}_kwargs are for the module in {key}, which is not set.")
    return functools.partial(load_function(name, key), **arguments) if name else None
