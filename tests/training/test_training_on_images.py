"""Images from batches to policies, rollouts and exports, and what refuses them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import rlx
from benchmarks.chase import STEPS, Chase, play
from benchmarks.harness.commands import cli, refused
from rlx.core.errors import DataError, UserError
from rlx.core.members import Members
from rlx.data.batches.images import shifted
from rlx.data.batches.sampling import BatchSource, Sampler
from rlx.data.batches.transitions import Transitions
from rlx.data.scaling import fit_units
from rlx.data.settings import DataSettings
from rlx.jobs.offline import OfflineJob
from rlx.jobs.resolving import resolve
from tests.support.pages import Page

CPU = torch.device("cpu")
BRIEF = {"train.total_train_steps": 4, "train.batch_size": 4, "hp.hidden_sizes": [8], "train.seeds": [0]}
BRIEF |= {"eval.n_eval_episodes": 1, "tracking.uri": None}


def small(view="image", **options):
    """A log of small frames, and the settings that name its environment."""
    options = {"view": view, "size": 12, **options}
    return play(3, **options), {**BRIEF, "env.external.env_name": "Chase-v0", "env.external.env_kwargs": options}


def saved(log):
    observed = log["observations"]
    parts = (
        {f"obs/{key}": value for key, value in observed.items()} if isinstance(observed, dict) else {"obs": observed}
    )
    np.savez("log.npz", **parts, **{name: value for name, value in log.items() if name != "observations"})
    return "log.npz"


def test_a_shift_is_a_crop_of_the_image_padded_with_its_edges():
    generator = np.random.default_rng(0)
    images, numbers = generator.integers(256, size=(5, 9, 7, 3), dtype=np.uint8), generator.integers(5, size=40)
    shifts = generator.integers(-2, 3, (40, 2))
    padded = np.pad(images, ((0, 0), (2, 2), (2, 2), (0, 0)), mode="edge")
    wanted = [padded[n, 2 + y :][:9, 2 + x :][:, :7] for n, (y, x) in zip(numbers, shifts, strict=True)]
    assert np.array_equal(shifted(images, numbers, shifts).reshape(40, 9, 7, 3), wanted)


def test_batches_hold_the_right_frames_and_depend_only_on_seed_and_step():
    log = {"obs/camera": np.arange(12, dtype=np.uint8).repeat(16).reshape(12, 4, 4, 1), "obs/row": np.arange(12.0)}
    log["obs/noise"] = np.random.default_rng(0).integers(256, size=(12, 4, 4, 1), dtype=np.uint8)
    dataset = rlx.load_dataset({**log, "actions": np.linspace(-1, 1, 12), "timeouts": np.arange(12) % 6 == 5})
    units = fit_units(dataset, DataSettings(history=2, observation_scaler="none"), None, "none")

    def batch(seeds, step, shift=1):
        source = BatchSource(dataset, units, None, ("observations", "next_observations"), 0.9, 2, shift)
        return Sampler(source, Members(seeds, CPU), noise={}, batch_size=64).batch(step)

    both = batch((0, 1), 40)
    now, later = (field[0].T.view(64, 2, 33) for field in (both.observations, both.next_observations))
    for steps in (now, later):
        assert torch.equal((255 * steps[:, :, :16]).round(), steps[:, :, -1:].expand(-1, -1, 16))
    row = now[:, 1, -1]
    assert torch.equal(now[:, 0, -1], row - (row % 6 > 0).float())
    assert torch.equal(later[:, 1, -1], torch.minimum(row + 2, row // 6 * 6 + 5))
    assert torch.equal(batch((1,), 40).observations[0], both.observations[1])
    assert not torch.equal(batch((1,), 40, shift=0).observations[0], both.observations[1])


@pytest.mark.parametrize(
    ("name", "view", "discrete"),
    [
        ("bc", "image", False),
        ("bc", "both", True),
        ("iql", "both", False),
        ("td3_bc", "image", False),
        ("rebrac", "both", False),
    ],
)
def test_every_encoder_learns_and_resuming_is_exact(name, view, discrete):
    log, settings = small(view, discrete=discrete)
    keys = {**settings, "model.model_name": name, "data.image_shift": 1, "data.held_out": 0.3, "data.path": saved(log)}
    job = OfflineJob.check(*resolve([keys]))
    whole, first, second = job.start(), job.start(), job.start()
    before = {key: value.clone() for key, value in whole.learner.state().items()}
    whole.run()
    first.run(1)
    second.restore(first.snapshot())
    second.run()
    assert all(torch.equal(value, second.learner.state()[key]) for key, value in whole.learner.state().items())
    flats = [key for key in before if key.endswith(("actor.flat", "critics.flat", "value.flat"))]
    assert flats and all((before[key] != whole.learner.state()[key])[..., -64:].any() for key in flats)
    assert np.isfinite([whole.row(0)["eval/return_mean"], whole.row(0)["eval/held_out_error"]]).all()


def test_bc_learns_what_only_the_image_shows():
    places = np.random.default_rng(0).integers(8, size=200)
    images = np.zeros((200, 8, 8), np.uint8)
    images[np.arange(200), :, places] = 255
    log = {"obs": images, "actions": places / 4 - 0.9, "timeouts": np.arange(200) % 10 == 9}
    settings = {
        "train.total_train_steps": 150,
        "train.batch_size": 16,
        "hp.hidden_sizes": [32],
        "hp.learning_rate": 3e-3,
    }
    rlx.train("bc", log, {**BRIEF, **settings}, out="run")
    assert np.abs(rlx.load_policy("run").act(images)[:, 0] - log["actions"]).max() < 0.125


@pytest.fixture(scope="module")
def with_history(tmp_path_factory):
    log, settings = small("both")
    out = tmp_path_factory.mktemp("images") / "run"
    rlx.train("bc", log, {**settings, "data.history": 2, "data.previous_actions": True}, out=out)
    return log, out


def test_a_policy_sees_what_training_saw(with_history):
    log, out = with_history
    policy, rows = rlx.load_policy(out), np.arange(5)
    seen = Transitions(rlx.load_dataset(log), policy.units, CPU).at(rows[None], ["observations"]).observations
    wanted = policy.units.unscale_actions(policy.algorithm.act(seen)[0].T.detach().numpy())
    steps = [
        ({key: each[row] for key, each in log["observations"].items()}, log["actions"][max(row - 1, 0)]) for row in rows
    ]
    assert np.allclose([policy.act(step, previous_actions=applied) for step, applied in steps], wanted, atol=1e-6)
    assert policy.spaces.observation_names == ("velocity[0]", "velocity[1]")
    assert len(json.loads((out / "run.json").read_text())["problem"]["logged"]["center"]) == 2


def test_a_policy_refuses_other_images_and_knows_a_dead_camera(with_history):
    log, out = with_history
    policy, logged = rlx.load_policy(out), log["observations"]
    camera = logged["camera"]
    for wrong, message in [(camera / 255, "uint8"), (camera.transpose(0, 3, 1, 2), "must have shape")]:
        with pytest.raises(DataError, match=message):
            policy.act({**logged, "camera": wrong})
    assert policy.unfamiliar(logged).mean() < 0.05
    assert policy.unfamiliar({**logged, "camera": np.full_like(camera, 200)}).all()


@pytest.mark.slow
def test_the_mlflow_model_takes_images_by_name(with_history):
    import mlflow.pyfunc

    log, out = with_history
    assert cli("export", out, "--format", "mlflow", "--out", "model", "--json").json["images"] == {
        "camera": [12, 12, 3]
    }
    policy, logged, model = rlx.load_policy(out), log["observations"], mlflow.pyfunc.load_model("model")
    for row in range(2):
        wanted = policy.act({key: each[row] for key, each in logged.items()}, previous_actions=log["actions"][row])
    request = {"observations": logged["velocity"], "previous_actions": log["actions"], "camera": logged["camera"]}
    request = {name: values[None, :2] for name, values in request.items()}
    assert np.allclose(model.predict(request)[0], wanted, atol=1e-5)
    with pytest.raises(mlflow.MlflowException, match="whole numbers"):
        model.predict({**request, "camera": request["camera"] / 255})


def test_an_encoder_of_ones_own_gets_images_with_their_channels_first():
    Path("own.py").write_text(
        "import torch\n"
        "class Means(torch.nn.Linear):\n"
        "    def __init__(self, shape):\n"
        "        assert shape == (6, 12, 12)\n"
        "        super().__init__(6, 5)\n"
        "    def forward(self, images):\n"
        "        return super().forward(images.mean(dim=(2, 3)))\n"
    )
    log, settings = small()
    rlx.train("bc", log, {**settings, "model.encoder": "own.py:Means", "data.history": 2}, out="run")
    assert rlx.load_policy("run").algorithm.actor.flat.numel() == (6 + 1) * 5 + (5 + 1) * 8 + (8 + 1) * 2


@pytest.mark.slow
def test_collect_inspect_and_dropping_the_images():
    cli("collect", "Chase-v0", "--episodes", 2, "--out", "random")
    facts = cli("inspect", "random", "--html", "page.html", "--json").json
    assert (facts["images"], facts["frames"], facts["observation_size"]) == (
        {"observations": [64, 64, 3]},
        2 * STEPS + 2,
        0,
    )
    assert "observations at transition 0" in Page(Path("page.html").read_text()).charts
    assert "64×64×3" in cli("inspect", "random").out

    rlx.train("bc", "random", BRIEF, out="run")
    cli("collect", "Chase-v0", "--policy", "run", "--episodes", 1, "--out", "played")
    played = rlx.load_dataset("played")
    frames = played.frames[played.frame_numbers[:, 0]].reshape(-1, 64, 64, 3)
    assert np.allclose(rlx.load_policy("run").act(frames), played.actions, atol=1e-5)
    for words in (
        ["judge", "run"],
        ["predict", "run", "table.csv", "--out", "actions.csv"],
        ["evaluate", "run", "--method", "fqe"],
    ):
        assert "cannot use images" in refused(*words)

    log, settings = small("both")
    rlx.train("awac", log, {**settings, "data.images": "none"}, out="blind")
    assert rlx.load_policy("blind").act(Chase("both").reset(seed=0)[0]).shape == (2,)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train cql", "cql cannot use images.*bc, iql, rebrac, td3_bc"),
        ("train bc --eval.ope.methods=[mb_ope]", "The estimate mb_ope cannot use images"),
        ("train bc --model.train_schedule=[vae_s,agent]", "The phase vae_s cannot use images"),
        ("train bc --data.image_shift=6", "under half of each side"),
        ("train bc --data.images=none --data.image_shift=1", "would have no effect"),
        ("train bc --env.external.env_name=Chase-v0", r"its images are observations \(64, 64, 3\)"),
        ("auto", "rlx auto cannot use images"),
        ("convert", "rlx convert cannot use images"),
    ],
)
def test_refusals(words, message):

    assert re.search(
        message, refused(*(words := words.split())[:2], saved(small("both")[0]), *words[2:], "--out", "out")
    )
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("sac", {}, "Online, sac cannot use images"),
        ("sb3", {"env.external.env_kwargs": {"view": "both"}}, "images in a dictionary"),
        ("sb3", {"hp.arguments": {"policy": "MlpPolicy"}}, "are images, which MlpPolicy cannot take"),
        ("sb3", {"hp.arguments": {"normalize": True}}, "each pixel"),
        ("sb3", {"online.plugins": ["ewc"]}, "The plugin ewc cannot use images"),
    ],
)
def test_online_refusals(name, settings, message):
    with pytest.raises(UserError, match=message):
        rlx.train_online(name, "Chase-v0", {"online.budget": 10, **settings}, out="run")
