"""d3rlpy's side of benchmarks/images.py, with rlx's layers. It runs in an environment that has d3rlpy and not rlx."""

import dataclasses
import time

import numpy as np
import torch
from torch import nn

from benchmarks.speed.common import serve

BATCH, WARM_UP, UPDATES = 32, 6, 60


def arrays(rows=2000):
    generator = np.random.default_rng(0)
    return {
        "observations": generator.integers(256, size=(rows, 64, 64, 3), dtype=np.uint8),
        "actions": generator.uniform(-1, 1, (rows, 2)).astype(np.float32),
        "rewards": generator.standard_normal(rows, dtype=np.float32),
        "terminals": np.zeros(rows, dtype=bool),
        "timeouts": np.arange(rows) % 100 == 99,
    }


class Encoder(nn.Module):
    """rlx's convolutions, and then the hidden layers of its MLP. d3rlpy adds the last layer."""

    def __init__(self, actions=0):
        super().__init__()
        convolutions = nn.Conv2d(3, 16, 8, 4, 2), nn.ReLU(True), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU(True)
        self.image = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(2048, 64), nn.LayerNorm(64), nn.Tanh())
        self.hidden = nn.Sequential(nn.Linear(64 + actions, 256), nn.ReLU(True), nn.Linear(256, 256), nn.ReLU(True))

    def forward(self, images, actions=None):
        features = self.image(images)
        return self.hidden(features if actions is None else torch.cat([features, actions], dim=1))


def update(name, seed):
    """CPU milliseconds for an update, with no random shifts; and the number of the actor's weights."""
    import d3rlpy

    @dataclasses.dataclass
    class Factory(d3rlpy.models.EncoderFactory):
        def create(self, observation_shape):
            return Encoder()

        def create_with_action(self, observation_shape, action_size, discrete_action=False):
            return Encoder(action_size)

        @staticmethod
        def get_type():
            return "like_rlx"

    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    data, algos, times = arrays(), d3rlpy.algos, []
    data["observations"] = np.ascontiguousarray(data["observations"].transpose(0, 3, 1, 2))
    networks = {"actor_encoder_factory": Factory(), "critic_encoder_factory": Factory()}
    kind, settings = {
        "bc": (algos.BCConfig, {"encoder_factory": Factory()}),
        "td3_bc": (algos.TD3PlusBCConfig, networks),
        "iql": (algos.IQLConfig, {**networks, "value_encoder_factory": Factory()}),
    }[name]
    scaler = d3rlpy.preprocessing.PixelObservationScaler()
    algorithm = kind(batch_size=BATCH, observation_scaler=scaler, **settings).create(device="cpu:0")
    algorithm.fit(
        d3rlpy.dataset.MDPDataset(**data),
        n_steps=WARM_UP + UPDATES,
        n_steps_per_epoch=WARM_UP + UPDATES,
        show_progress=False,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        callback=lambda *_: times.append(time.process_time()),
    )
    modules = algorithm.impl.modules
    actor = modules.imitator if name == "bc" else modules.policy
    weights = sum(weight.numel() for key, weight in actor.named_parameters() if "logstd" not in key)
    return round((times[-1] - times[WARM_UP - 1]) / UPDATES * 1e3, 1), weights


if __name__ == "__main__":
    serve(update)
