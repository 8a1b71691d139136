"""The pilot's rule, and its table of results."""

import shutil
from pathlib import Path

import pytest

import rlx
from benchmarks.harness.commands import cli, refused
from benchmarks.pilots import LOGGED, confirmations
from rlx.runs.pilot import Episode
from rlx.verdicts.pilot_rule import schedule, standing
from rlx.verdicts.piloting import merged
from tests.support.heater import KEYS, heater_log
from tests.support.judged import JUDGE, holding

GOOD, SAME = "run/seed-0", "run/seed-1"


def episodes(**returns):
    return [Episode(name, value) for name, values in returns.items() for value in values]


def test_the_schedule():
    assert [schedule(1, 60), schedule(3, 60), schedule(5, 12)] == [(0, (10, 20, 30)), (5, (7, 14, 20)), (1, (3, 3, 3))]


def test_the_episodes_that_chose_the_leader_do_not_confirm_it():
    lucky = episodes(a=[9, 9], b=[0, 0], baseline=[0, 0])
    assert standing("ab", lucky, LOGGED, 18)[:3] == ("running", ("baseline", "a"), None)
    level = standing("ab", lucky + episodes(a=[0, 1, -1] * 2, baseline=[1, 0, -1] * 2), LOGGED, 18)
    assert level[:3] == ("keep_baseline", (), None)
    assert standing("ab", lucky + episodes(a=[8, 9, 10], baseline=[1, 0, -1]), LOGGED, 18)[:3] == ("confirmed", (), "a")


def test_a_bad_policy_is_dropped_after_one_episode():
    now = standing("ab", episodes(baseline=[0], a=[-20], b=[0]), LOGGED, 60)
    assert (now.next, list(now.dropped)) == (("baseline", "b"), ["a"])
    assert standing("a", episodes(a=[-20]), LOGGED, 60).verdict == "keep_baseline"
    assert not standing("a", episodes(baseline=[-20], a=[-20]), LOGGED, 60).dropped, "a bad day is bad for both"


def test_a_policy_that_is_no_better_is_seldom_confirmed_and_a_better_one_often():
    assert confirmations([0, 0], "normal", 200)[0] <= 0.05
    assert confirmations([0, 2], "normal", 50)[0] >= 0.9


def test_no_episode_counts_twice_or_is_lost():
    a, b, c, d, e = episodes(baseline=range(5))
    assert merged([a, b], [a, b, c]) == merged([a, b], [c]) == merged([a, b, c], [c]) == (a, b, c)
    assert merged([a, b, c], [a, b, d, e]) == (a, b, d, e), "a whole table may correct a row"
    assert merged([a, b, c], [c, d]) == (a, b, c, d)


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    keys = {**KEYS, "data.limits": {"TI1.PV": [None, 67]}}
    run = holding(heater_log(), tmp_path_factory.mktemp("pilot") / "run", 44, 40.03, keys=keys)
    assert [each.name for each in rlx.judge(run, JUDGE).shortlist] == [GOOD, SAME]
    return run


@pytest.fixture
def run(judged):
    return shutil.copytree(judged, "run")


def follow(run, means, *more, cost=0):
    """Run what the pilot asks for, and give it the whole table each time."""
    rows, result = ["policy,return,cost"], cli("pilot", run, *more, "--json").json
    while result["next"]:
        assert "baseline" in result["next"] and result["winner"] is None
        rows += [f"{name},{means[name] + len(rows) % 7 / 7},{cost * (name != 'baseline')}" for name in result["next"]]
        Path("results.csv").write_text("\n".join(rows))
        result = cli("pilot", run, "--results=results.csv", "--json").json
    assert result["episodes"] == len(rows) - 1
    return result


def test_the_folder_stands_for_the_pilots_winner(run):
    result = follow(run, {"baseline": 240, GOOD: 241, SAME: 250}, "--episodes=24")
    assert (result["verdict"], result["winner"], rlx.load_policy(run).seed) == ("confirmed", SAME, 1)
    assert f"The pilot confirms {SAME}" in Path(run, "report.html").read_text()
    assert "cannot change once it has results" in refused("pilot", run, "--episodes=99")


def test_a_pilot_that_confirms_nothing_takes_the_recommendation_back(run):
    assert follow(run, {"baseline": 240, GOOD: 238, SAME: 237})["verdict"] == "keep_baseline"
    with pytest.raises(rlx.UserError, match="its pilot did not confirm"):
        rlx.load_policy(run)


@pytest.mark.parametrize(("cost", "words"), [(40, "every policy was dropped"), (6, "its cost is over what is allowed")])
def test_a_gain_that_breaks_the_limit_is_not_confirmed(run, cost, words):
    result = follow(run, {"baseline": 240, GOOD: 260, SAME: 250}, cost=cost)
    assert result["verdict"] == "keep_baseline" and words in result["summary"]


@pytest.mark.parametrize(
    "text",
    [
        f"policy,return,cost\nbaseline,240.5,0\n{GOOD},250.25,1\n",
        f"\ufeffPolicy;Return;Cost;Note\r\nBaseline;240,5;0;rain\r\n;;;\r\n {GOOD} ;250,25;1;\r\n",
        f"Pilot of week 12\n\nday\tCOST\tPolicy\tReturn\n1\t0\tbaseline\t240.5\n2\t1\t{GOOD}\t250.25\n",
    ],
)
def test_a_table_as_people_save_it(run, text):
    Path("results.csv").write_text(text)
    assert cli("pilot", run, "--results=results.csv", "--json").json["episodes"] == 2
    assert '"value": 250.25' in Path(run, "pilot.json").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("policy,return\nbaseline,1\n", "must have one column named cost"),
        ("policy,return,cost\nrun/seed0,1,0\n", f"Did you mean {GOOD}?"),
        ("policy,return,cost\nbaseline,1,0\nbaseline,,0\n", "return is blank or not finite in"),
        ("policy,return,cost\nbaseline,1,0\nbaseline,good,0\n", "return is 'good' in"),
    ],
)
def test_a_bad_table_is_refused_and_changes_nothing(run, text, message):
    Path("results.csv").write_text(text)
    assert message in refused("pilot", run, "--results=results.csv")
    assert cli("pilot", run, "--json").json["episodes"] == 0


def test_what_a_pilot_needs(run):
    assert "needs --episodes of at least 9" in refused("pilot", run, "--episodes=4")
    Path("empty").mkdir()
    assert "Run `rlx judge" in refused("pilot", "empty")
