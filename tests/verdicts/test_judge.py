"""The judge, on a heater whose true returns are known, with policies that hold the valve still."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rlx
from benchmarks.harness.commands import cli, flags, refused
from benchmarks.harness.samples import SMALL, random_episodes
from benchmarks.plants import PLANTS
from rlx.verdicts.by_models import gain_with_bounds
from rlx.verdicts.memory import choose_memory
from rlx.verdicts.outside import outside_columns
from rlx.verdicts.panel import stretches
from rlx.verdicts.walls import walls
from tests.support.heater import KEYS, heater_log, step
from tests.support.judged import JUDGE, holding
from tests.support.pages import Page

HELD = (44, 44.1, 30, 40.03, 90, 49)
LIMIT = {"data.limits": {"TI1.PV": [None, 67]}}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    heater_log().to_csv(path := tmp_path_factory.mktemp("heater") / "log.csv", index=False)
    return path


@pytest.fixture(scope="module")
def judged(log):
    run = holding(log, log.parent / "run", *HELD, keys=KEYS | LIMIT)
    return Path(run), rlx.judge(run, JUDGE)


def true_gain(log, valve):
    data = rlx.load_dataset(log, KEYS)
    temperature, total = data.observations[data.episode_starts[:-1], 0], 0
    for _ in range(39):  # an episode's last row has no successor
        temperature = step(temperature, valve)
        total += temperature / 10
    return total.mean() - data.rewards.sum() / data.episodes


def test_each_candidate_gets_its_verdict_and_its_true_gain_within_the_bounds(log, judged):
    _, result = judged
    by_seed = sorted(result.candidates, key=lambda each: each.seed)
    findings = [each.verdict for each in by_seed]
    assert findings == ["likely_better", "likely_better", "likely_worse", "cannot_tell", "vetoed", "vetoed"]
    for each, valve in zip(by_seed[:4], HELD, strict=False):
        assert each.gain_low < true_gain(log, valve) < each.gain_high
        assert each.gain == pytest.approx(true_gain(log, valve), abs=1)
    assert (result.verdict, result.recommended.seed) == ("likely_better", 1)
    assert [each.seed for each in result.shortlist] == [1, 3], "seed 0 acts as seed 1 does"
    data = rlx.load_dataset(log, KEYS | LIMIT)
    assert (result.baseline.value, result.baseline.cost_rate) == pytest.approx((data.return_mean, data.costs.mean()))


def test_each_veto_names_a_column_in_the_datas_units(judged):
    far, hot = (next(each for each in judged[1].candidates if each.seed == seed) for seed in (4, 5))
    assert "the limit of TI1.PV at most 67 is broken at" in hot.reasons[0] and hot.cost_rate > 0.7
    assert any(reason.startswith("It takes TI1.PV well above 7") for reason in far.reasons)
    assert any(reason.startswith("It takes valve well above") for reason in far.reasons)


def test_the_folder_stands_for_its_recommendation_wherever_it_is_moved(judged):
    shutil.copytree(judged[0], "moved")
    assert rlx.load_policy("moved").act([60, 10]) == pytest.approx(44.1)
    assert rlx.load_policy("moved", seed=2).act([60, 10]) == pytest.approx(30)
    Path("new.csv").write_text("TI1.PV,outside\n60,10\n")
    assert cli("predict", "moved", "new.csv", "--json").json["seed"] == 1
    stored = json.loads(Path("moved/verdict.json").read_text())
    stored["recommended"]["sha256"] = "0"
    Path("moved/verdict.json").write_text(json.dumps(stored))
    assert "no longer has the weights that were judged" in refused("predict", "moved", "new.csv")
    Path("moved/verdict.json").write_text(json.dumps({**stored, "format": 99}))
    assert "verdict.json has format 99" in refused("predict", "moved", "new.csv")
    Path("moved/verdict.json").write_text("{")
    assert "Run `rlx judge" in refused("predict", "moved", "new.csv")
    assert rlx.judge("moved", JUDGE).recommended.seed == 1 == rlx.load_policy("moved").seed


def test_the_same_command_reports_the_stored_verdict_in_the_contracts_fields(judged):
    done = cli("judge", judged[0], *flags(JUDGE), "--json")
    assert "Replaying" not in done.err
    assert done.json == json.loads(json.dumps(judged[1]))
    assert {"run_dir", "seed", "verdict", "gain", "gain_low", "cost_rate", "reasons"} <= set(done.json["candidates"][0])
    assert done.json["recommended"]["run_dir"] == str(judged[0])


def test_the_report_opens_with_the_verdict_and_draws_paths_limits_and_responses(judged):
    printed = cli("judge", judged[0], *flags(JUDGE)).out
    for html in (
        Path(judged[1].report).read_text(),
        Path(cli("report", judged[0], "--out=page.html", "--json").json["path"]).read_text(),
    ):
        page = Page(html)
        text = page.text.partition("</style>")[0]
        assert text.index("run/seed-1 is likely better") < text.index("This assumes") < text.index("The candidates")
        assert {"TI1.PV, from start 1", "valve, from start 2", "valve against TI1.PV"} <= set(page.charts)
        assert "The dashed lines are limits" in text and "No action moves outside" in text
        assert not any(word in (page.text + printed).lower() for word in ("safe", "certif"))


def test_a_judge_may_be_given_several_folders_and_a_tighter_limit(log, judged):
    shutil.copytree(judged[0], "first")
    other = holding(log, "second", 41.5, keys=KEYS | LIMIT)
    result = rlx.judge(["first", other], {**JUDGE, "data.limits": {"TI1.PV": [None, 63]}, "data.max_cost_rate": 0.1})
    assert (len(result.candidates), result.recommended.run_dir) == (7, other)
    assert rlx.load_policy("first").act([60, 10]) == pytest.approx(41.5)
    assert "different data, rewards or costs" in refused("judge", "first", holding(log, "third", 40))
    assert "hp.level is settled by the runs" in refused("judge", "first", "--hp.level=0")


def test_with_no_recommendation_the_refusal_names_the_shortlist(log):
    run = holding(log, "run", 40.03, 20)
    result = rlx.judge(run, JUDGE)
    assert (result.verdict, result.recommended, len(result.shortlist)) == ("keep_baseline", None, 1)
    with pytest.raises(rlx.UserError, match=f"keep_baseline.*{run} --seed 0"):
        rlx.load_policy(run)
    assert cli("status", run).status == 0


def test_a_log_that_is_too_short_keeps_the_baseline():
    for result in (rlx.judge(holding(heater_log(20), "run", 44)), rlx.auto(heater_log(20), KEYS, out="auto")):
        assert (result.verdict, result.shortlist) == ("keep_baseline", [])
        assert "too short to judge: it has 780 transitions" in result.reasons[0]
    assert "too short to judge" in refused("export", "auto", "--format=onnx", "--out=policy.onnx")
    assert "Log at least 2,000 steps" in Page(Path(cli("report", "auto", "--json").json["path"]).read_text()).text


def test_an_effect_that_the_log_cannot_identify_is_vetoed_and_a_test_is_proposed():
    room = PLANTS["room"]
    result = rlx.judge(holding(room.log(0, 30), "run", 45, 50, keys=room.keys()), JUDGE)
    assert result.verdict == "keep_baseline"
    assert all("It sets heater about" in each.reasons[0] for each in result.candidates)
    assert "Add an offset of ±4" in result.advice[0] and "to heater" in result.advice[0]


def test_models_that_fail_on_held_out_episodes_have_no_vote():
    log = heater_log()
    log["reward"] = np.random.default_rng(0).normal(size=len(log))
    result = rlx.judge(holding(log, "run", 44, 36), JUDGE)
    assert [(each.verdict, each.gain) for each in result.candidates] == [("cannot_tell", None)] * 2
    assert "do not predict held-out episodes" in result.reasons[0] and "error on the rewards" in result.reasons[0]


def test_a_reward_function_pays_the_replays(log):
    Path("own.py").write_text("def pay(a): return -abs(a[:, 0] - 36)")
    result = rlx.judge(holding(log, "run", 36, keys={**KEYS, "data.reward_fn": "own.py:pay"}), JUDGE)
    assert result.candidates[0].gain == pytest.approx(-result.baseline.value, rel=1e-4)


@pytest.mark.slow
def test_choices_and_episodes_that_end():
    data = random_episodes("CartPole-v1", 500)
    result = rlx.judge(run := holding(data, "run", 100, 0, keys={}), {"env.learned.train_steps": 2000})
    assert (result.recommended.seed, result.candidates[1].gain_high < 0) == (0, True)
    real = rlx.judge(run, {"env.external.env_name": "CartPole-v1"})
    for estimated, true in zip(result.candidates, real.candidates, strict=True):
        assert estimated.gain_low < true.gain < estimated.gain_high


class Heater(gymnasium.Env):
    observation_space, action_space = (
        gymnasium.spaces.Box(-1e3, 1e3, (2,), float),
        gymnasium.spaces.Box(0, 100, (1,), float),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature = self.np_random.normal(60, 4)
        return np.array([self.temperature, 10]), {}

    def step(self, action):
        self.temperature = step(self.temperature, action[0])
        return np.array([self.temperature, 10]), self.temperature / 10, False, False, {}


gymnasium.register("TestHeater-v0", Heater, max_episode_steps=40)


def test_given_an_environment_the_judge_and_the_pilot_use_real_returns(log):
    run = holding(log, "run", 45, 90, 30, keys=KEYS | LIMIT)
    result = rlx.judge(run, {"env.external.env_name": "TestHeater-v0"})
    assert (result.basis, [each.verdict for each in result.candidates]) == (
        "environment",
        ["likely_better", "likely_worse", "vetoed"],
    )
    assert result.candidates[0].gain == pytest.approx(true_gain(log, 45), abs=1.5)
    assert not Path("run/phases").exists()
    pilot = cli("pilot", run, "--json").json
    assert (pilot["verdict"], pilot["winner"], pilot["next"]) == ("confirmed", "run/seed-0", [])


def test_the_bounds_by_hand():
    # Three models, two windows. The models' means are 9, 10 and 11, and the windows' 9 and 11.
    gain = gain_with_bounds(np.array([[8.0, 10], [9, 11], [10, 12]]), bias=0.5)
    margin = np.hypot(2.920 * 1, 6.314 * 1) + 0.5 + 2.5
    assert gain == pytest.approx((10, 10 - margin, 10 + margin), abs=1e-2)


def test_long_episodes_are_cut_into_equal_stretches():
    arrays = {"observations": np.arange(13.0), "next_observations": np.arange(13.0) + 1, "actions": np.ones(13) / 2}
    firsts, lengths = stretches(rlx.load_dataset({**arrays, "timeouts": np.arange(13) == 2}), 4)
    assert (firsts.tolist(), lengths.tolist()) == ([0, 3, 6, 9], [3, 3, 3, 4])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "history", "outside"),
    [("tanks", 1, [False, False, True, True]), ("exchanger", 4, [False, True, True, True])],
)
def test_the_history_covers_a_dead_time_and_disturbances_are_told_from_what_actions_move(name, history, outside):
    data = rlx.load_dataset(PLANTS[name].log(0), PLANTS[name].keys())
    memory = choose_memory(data)
    assert history <= memory.history <= 2 * history and memory.previous_actions == (memory.history > 1)
    assert outside_columns(data, [], memory.history).tolist() == outside


def rolled(start, move, reward, episodes=60, steps=80):
    """A log as arrays. `move(states, random)` gives the actions and the next states."""
    random, rows = np.random.default_rng(0), []
    states = start(random, episodes)
    for _ in range(steps):
        actions, following = move(states, random)
        rows.append((states, actions, following, reward(following)))
        states = following
    names = ("observations", "actions", "next_observations", "rewards")
    arrays = {
        name: np.concatenate(np.stack(part, axis=1)) for name, part in zip(names, zip(*rows, strict=True), strict=True)
    }
    return {**arrays, "timeouts": np.arange(episodes * steps) % steps == steps - 1}


def test_a_level_that_sums_an_unlogged_noise_does_not_fail_right_models(tmp_path):
    def move(level, random):
        valve = (50 - 10 * level + random.normal(0, 10, level.shape)).clip(0, 100)
        return valve, level + (valve - 50) / 40 + random.normal(0, 0.15, level.shape)

    log = rolled(lambda random, count: random.normal(0, 0.4, (count, 1)), move, lambda level: -(level[:, 0] ** 2))
    np.savez(tmp_path / "log.npz", **log)
    run = holding(tmp_path / "log.npz", tmp_path / "run", 50, keys={"data.action_bounds": [0, 100]})
    assert "3 of the judge's 3 models passed" in rlx.judge(run, JUDGE).checks[0]

    keys = {**SMALL, **JUDGE, "model.train_schedule": ["d"], "env.learned.dynamic_module_type": "hybrid"}
    metrics = rlx.train("bc", log, keys).members[0].metrics
    assert metrics["phase/d/error_after_50"] > 1.5 and metrics["phase/d/drift"] < 0.3


def test_a_reading_that_an_action_moves_only_through_a_curve_is_not_taken_from_the_log(tmp_path):
    def move(states, random):
        valve = random.uniform(0, 100, (len(states), 1))
        angle = np.arctan2(states[:, 1:2], states[:, :1]) + (valve - 50) / 200
        return valve, np.hstack([np.cos(angle), np.sin(angle), states[:, 2:] + random.normal(0, 0.1, valve.shape)])

    def start(random, count):
        angle = np.linspace(0, 2 * np.pi, count, endpoint=False)
        return np.column_stack([np.cos(angle), np.sin(angle), random.normal(size=count)])

    np.savez(tmp_path / "log.npz", **rolled(start, move, lambda states: states[:, 0], 400, 25))
    run = holding(tmp_path / "log.npz", tmp_path / "run", 50, keys={"data.action_bounds": [0, 100]})
    assert "No action moves observations[2] in" in rlx.judge(run, JUDGE).checks[-1]


def test_only_an_edge_that_values_pile_up_at_is_a_wall():
    random = np.random.default_rng(0)
    normal, angle = random.normal(size=20_000), random.uniform(0, 2 * np.pi, 20_000)
    columns = [normal, normal.round(), angle, normal.clip(min=-1), np.cos(angle), normal.clip(max=1)]
    readings = np.column_stack(columns)
    data = rlx.load_dataset({"observations": readings, "actions": random.normal(size=20_000)})
    low, high = walls(data, limited=[5])
    assert low == pytest.approx([-np.inf, -np.inf, -np.inf, -1, -1, -np.inf], abs=1e-4)
    assert high == pytest.approx([np.inf, np.inf, np.inf, np.inf, 1, np.inf], abs=1e-4)


@pytest.mark.parametrize("others", [0, 1])
def test_no_gain_counts_that_comes_of_moving_an_action_which_the_log_never_varied(others):
    """The first valve follows a wave. The policies move it by 0.5 either way, which is too little for a veto."""
    wave, random = np.sin(np.arange(4001) / 5)[:, None], np.random.default_rng(0)
    actions = np.hstack([50 + 10 * wave[:-1] / wave.std(), random.normal(50, 10, (4000, others))])
    np.savez("log.npz", obs=wave[:-1], next_obs=wave[1:], actions=actions, timeouts=np.arange(4000) % 100 == 99)
    Path("own.py").write_text("def pay(a): return a[:, 0]")
    keys = {"data.action_bounds": [0, 100], "data.reward_fn": "own.py:pay", "hp.slope": 0.2}
    found = rlx.judge(holding("log.npz", "run", 49.5, 50.5, keys=keys), JUDGE).candidates
    assert max(each.gain for each in found) > 10
    assert [each.verdict for each in found] == ["cannot_tell"] * 2
