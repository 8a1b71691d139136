"""D2C's `make_ope`: the engine's off-policy estimates, for an agent in memory."""

import json
import logging
import os
from pathlib import Path
from typing import Any, ClassVar

from rlx.config.loading import build_config
from rlx.config.schedule import needed_phases
from rlx.core.errors import ConfigError
from rlx.d2c.agent import Agent
from rlx.d2c.buffer import ReplayBuffer
from rlx.d2c.data import source_of
from rlx.d2c.dynamics import Dynamics
from rlx.d2c.learned_env import LeaEnv
from rlx.d2c.script_config import ScriptConfig, TypeRegistry, call
from rlx.d2c.settings import engine_config
from rlx.dynamics.ensemble import Ensemble
from rlx.training.data import TrainingData
from rlx.training.estimating import check_estimates, estimate

log = logging.getLogger("rlx")
_IDLE = (
    "state_dim", "action_dim", "print_freq", "summary_freq", "weight_decays", "device", "eval_size", "start", "steps",
    "wandb_project", "wandb_name", "wandb_mode",
)  # fmt: skip
"""Arguments of D2C's classes that steer nothing in rlx."""


class _Estimate:
    TYPE: ClassVar[str]

    def __init__(self, agent: Agent, data: ReplayBuffer, save_dir: str | os.PathLike[str], **options: Any) -> None:
        """`options` are the keys under `eval.ope.<TYPE>`."""
        if idle := [name for name in options if name in _IDLE]:
            log.warning(f"These arguments of D2C's have no effect in rlx: {', '.join(idle)}.")
        keys = {f"eval.ope.{self.TYPE}.{name}": value for name, value in options.items() if name not in _IDLE}
        self._agent, self._dataset, self._folder = agent, source_of(data).dataset, Path(save_dir)
        if self._dataset.spaces != agent.data.dataset.spaces:
            raise ConfigError("This data has other states or actions than the agent's.")
        only = {"eval.ope.methods": [self.TYPE], "model.train_schedule": ["agent"]}
        self._settings = build_config(keys, only, base=agent.engine.config.flat())
        self._warnings = list(check_estimates(self._settings, self._dataset))

    @classmethod
    def _options(cls, config: ScriptConfig) -> dict[str, Any]:
        settings = engine_config(config)
        options = vars(getattr(settings.eval.ope, cls.TYPE))
        discount = settings.train.discount if options["discount"] is None else options["discount"]
        return {**options, "discount": discount, "save_dir": config.eval_dir() / cls.TYPE}

    def _ensemble(self) -> Ensemble | None:
        return None

    def eval(self) -> dict[str, Any]:
        """The discounted return from the data's start states, in its own rewards. It is saved as `estimate.json`."""
        self._agent.require_sound()
        engine = self._agent.engine
        if not engine.policy.trained:
            engine.train_phases()
        for warning in self._warnings:
            log.warning(warning)
        data = TrainingData(self._settings, engine.problem, engine.members.device, self._dataset)
        (found,) = estimate(self.TYPE, engine.policy, data, self._ensemble())
        result = {"method": self.TYPE, "step": engine.step, **found._asdict(), "warnings": self._warnings}
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / "estimate.json").write_text(json.dumps(result, indent=2), encoding="utf-8")
        log.info(f"The estimate by {self.TYPE} is {found.value:,.4g}.")
        return result


class FittedQ(_Estimate):
    TYPE = "fqe"

    @classmethod
    def from_config(cls, agent: Agent, data: ReplayBuffer, config: ScriptConfig) -> "FittedQ":
        return cls(agent, data, **cls._options(config))


class ModelBased(_Estimate):
    TYPE = "mb_ope"

    def __init__(
        self, agent: Agent, data: ReplayBuffer, env: LeaEnv, save_dir: str | os.PathLike[str], **options: Any
    ) -> None:
        super().__init__(agent, data, save_dir, **options)
        self._env = env
        if "d" in needed_phases(self._settings):
            name = self._settings.model.model_name
            self._warnings.append(f"{name} is optimised in the dynamics that judge it, so this estimate flatters it.")

    @classmethod
    def from_config(cls, agent: Agent, data: ReplayBuffer, env: LeaEnv, config: ScriptConfig) -> "ModelBased":
        return cls(agent, data, env, **cls._options(config))

    def _ensemble(self) -> Ensemble:
        model = self._env.loaded()[0]
        if not isinstance(model, Dynamics):
            raise ConfigError("mb_ope needs prob or mlp dynamics. A registered type serves only LeaEnv.")
        if not model.world.units.agrees_with(self._agent.engine.problem.units.with_own_rewards()):
            raise ConfigError(
                "The dynamics were trained with other scaling or other rows than the agent, so it cannot act in "
                "them. Put d in the agent's train_schedule, or choose another train.dynamics_ckpt_name."
            )
        self._settings = self._settings.replace({"env.learned.with_reward": model.with_reward})
        return model.world.ensemble


_METHODS = TypeRegistry("method of off-policy evaluation")
register_ope = _METHODS.register
register_ope(FittedQ)
register_ope(ModelBased)


def make_ope(name: str, from_config: bool, **kwargs: Any) -> Any:
    cls = _METHODS[name]
    return call(cls.from_config if from_config else cls, f"make_ope({name!r})", kwargs)
