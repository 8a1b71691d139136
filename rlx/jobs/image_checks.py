"""Refusing what cannot use images, before training."""

from rlx.algorithms import registry
from rlx.algorithms.base import OnlineMode
from rlx.config.schedule import phases_of
from rlx.config.tree import Config
from rlx.core.errors import ConfigError
from rlx.core.settings import changed_fields
from rlx.core.spaces import Spaces, refuse_images
from rlx.data.settings import DataSettings

_WITHOUT = "To leave them out, set data.images=none."


def check_algorithm_takes_images(config: Config, spaces: Spaces) -> None:
    def takes_images(name: str) -> bool:
        forms = registry.forms(name).values()
        return any(form.takes_images and form.discrete == spaces.discrete for form in forms)

    if spaces.images and not takes_images(name := config.model.model_name):
        able = ", ".join(filter(takes_images, registry.names()))
        refuse_images(spaces, name, f"These can, with such actions: {able}. {_WITHOUT}")


def check_image_settings(config: Config, spaces: Spaces) -> None:
    """Refuse the settings that images rule out, and those that need them."""
    for method in config.eval.ope.methods:
        refuse_images(spaces, f"The estimate {method}", _WITHOUT)
    for phase in phases_of(config):
        refuse_images(spaces, f"The phase {phase}", _WITHOUT)
    if config.train.cuda_graphs:
        refuse_images(spaces, "train.cuda_graphs", "Set it to false.")
    if (shift := config.data.image_shift) is not None and not spaces.images:
        raise ConfigError("data.image_shift would have no effect, because no images are used.")
    scaling = [key for key in changed_fields(config.data, DataSettings) if key.startswith("observation_")]
    if scaling and not spaces.observation_size and config.data.observation_scaler != "none":
        raise ConfigError(f"data.{scaling[0]} scales vectors, and the observations are images alone.")
    for part in spaces.images:
        if shift and 2 * shift >= min(part.shape[:2]):
            raise ConfigError(f"data.image_shift must be under half of each side of {part.label}, {part.shape}.")


def check_online_images(config: Config, spaces: Spaces) -> None:
    name = config.model.model_name
    if registry.main_form(name).online_mode not in (OnlineMode.SB3, OnlineMode.USER_STRATEGY):
        refuse_images(spaces, f"Online, {name}", "Stable-Baselines3's CnnPolicy can: set model.model_name=sb3.")
    for plugin in config.online.plugins:
        refuse_images(spaces, f"The plugin {plugin}")
