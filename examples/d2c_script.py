r"""D2C's usual script, on rlx. Only the imports differ.

    rlx collect Hopper-v5 --episodes 200 --out hopper-random
    python examples/d2c_script.py model_config.json5 env.external.data_file_path=hopper-random \
        train.total_train_steps=1000 eval.ope.fqe.train_steps=1000 "eval.ope.fqe.model_params=[[64, 64], 1]"

`model_config.json5` is D2C's file, or your own.
"""

import ast
import contextlib
import logging
import sys
from pathlib import Path

from rlx.d2c import ConfigBuilder, Data, Flags, LeaEnv, Trainer, benchmark_env, bm_eval, make_agent, make_ope

app_config = Flags(state_indices=None, action_indices=None)


def main(model_config_path, command_args):
    config = ConfigBuilder(app_config, model_config_path, Path.cwd(), command_args).build_config()
    loaded = Data(config)
    shift, scale = loaded.state_shift_scale
    env = benchmark_env(config=config, obs_shift=shift, obs_scale=scale)
    lea_env = LeaEnv(config)
    agent = make_agent(config=config, env=lea_env, data=loaded.data)
    evaluator = bm_eval(agent=agent, env=env, config=config)
    Trainer(agent=agent, train_data=loaded.data, config=config, env=lea_env, evaluator=evaluator).train()
    make_ope("fqe", from_config=True, agent=agent, data=loaded.data, config=config).eval()
    print(config.model_config.train.agent_ckpt_dir)


def literal(text):
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return text


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    pairs = (word.removeprefix("--").split("=", 1) for word in sys.argv[2:])
    main(sys.argv[1], {key: literal(value) for key, value in pairs})
