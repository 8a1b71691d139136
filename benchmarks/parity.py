"""rlx's losses beside d3rlpy's, on the same weights, batch and noise.

    python benchmarks/parity.py --peer PYTHON
    python benchmarks/parity.py --peer PYTHON --record tests/fixtures/d3rlpy-losses.safetensors

The second form saves d3rlpy's side for smaller networks, so that the tests can compare without d3rlpy.

Each case is one real `Algorithm.update` of a stack of two members, at a learning rate too small to move
a weight. The members differ in weights, batch and settings, and each has a d3rlpy model of its own.
Targets differ from the online networks, a fifth of the rows are terminal, and backups span 1 to 3 steps.
Losses, their gradients and the chosen actions are compared. It exits 1 if any differs by more than 1e-4.

Intended differences, and how each is kept out of the comparison:

- Order. d3rlpy steps the critics before the actor, and IQL's V together with Q. No weight moves here.
- IQL's log σ. d3rlpy maps a parameter into [-5, 2] by a sigmoid, and rlx clips one. rlx is given the
  mapped value, and the gradient by it is not compared.
- CQL's log σ. rlx has a learned slope and offset on the network's output. They stay at their starting
  values, 1 and -1, and rlx's bias is raised by 1.
- SAC-N's log σ. rlx clips it at -5, and d3rlpy at -20. It stays above both.
- The slope of tanh. rlx takes log(1 - a² + 1e-6), and d3rlpy the exact value. Sampled actions stay away
  from ±1. What remains is most of the difference shown for `cql`, `cal_ql` and `edac`.
- CQL's target. Without max backup, d3rlpy backs up the policy's mean action, and rlx a sampled one.
  rlx's noise for it is 0 in those cases.
- CQL's penalty. d3rlpy always multiplies by α' and subtracts a threshold. They are fixed at 1 and 0 where
  rlx has no Lagrange form. log α' starts at 1 in rlx and at 0 in d3rlpy; rlx is given d3rlpy's.
- The temperature's loss. d3rlpy's is linear in α, and rlx's in log α. d3rlpy's gradient is divided by α.
- ReBRAC's critic penalty. rlx drops it where the log has no next action. Here those rows are terminal.
- ReBRAC's layer norm. Both put it after each ReLU, but d3rlpy has to be asked for it.
- Discrete BCQ's behaviour model. d3rlpy's shares the critic's encoder by default, and is told not to.
- Discrete targets. d3rlpy copies them whole, and by default rlx's follow gradually. One update reads neither.

Not compared, since the losses are not the same:

- `awac`. d3rlpy normalises the weights over the batch by a softmax, and puts a tanh on the mean.
  rlx caps the weights and leaves the mean unbounded.
- `bc` with `loss=likelihood`. d3rlpy's stochastic form is the squared error of a sampled action.
- `doge`, `sql`, `eql`, `por` and EDAC's diversity term, which d3rlpy lacks.
"""

import argparse
import dataclasses
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from rlx.algorithms import registry
from rlx.algorithms.base import Algorithm, Setup
from rlx.core.members import Members
from rlx.data.batches.sampling import Batch

TOLERANCE = 1e-4
SIZES = {"members": 2, "rows": 64, "observation": 5, "action": 3, "hidden": [32, 24], "learning_rate": 1e-30}
RECORDED_SIZES = {**SIZES, "rows": 16, "hidden": [10, 8]}


@dataclasses.dataclass(frozen=True)
class Case:
    label: str
    name: str
    peer: str
    """The d3rlpy algorithm."""
    networks: dict[str, str]
    """From rlx's attributes to d3rlpy's modules."""
    ours: dict
    theirs: dict
    """A list holds one value for each member, on both sides."""
    noise: tuple[str, ...] = ()
    """rlx's names for the random tensors that d3rlpy draws, in the order that it draws them."""
    layer_norm: bool = False


def case(label: str, peer: str, networks: dict[str, str], *settings: tuple, **options) -> Case:
    """Each setting is rlx's key, d3rlpy's key, and the value. A key is None on a side that lacks it."""
    ours, theirs = ({row[side]: row[2] for row in settings if row[side]} for side in (0, 1))
    return Case(label, label.split("`")[1], peer, networks, ours, theirs, **options)


ACTOR_CRITIC = {"actor": "policy", "critics": "q_funcs", "target_critics": "targ_q_funcs"}
TD3 = {**ACTOR_CRITIC, "target_actor": "targ_policy"}
DOUBLE_Q = {"critic": "q_funcs", "target_critic": "targ_q_funcs"}
GAMMA = (None, "gamma", [0.99, 0.8])
TEMPERATURE = (None, "initial_temperature", [0.6, 1.4])
SMOOTHING = (
    ("policy_noise", "target_smoothing_sigma", [0.2, 0.6]),
    ("noise_clip", "target_smoothing_clip", [0.5, 0.3]),
)
LOGIT_PENALTY = ("logit_penalty", "beta", [0.5, 0.1])


def conservative(label: str, peer: str, *, max_backup: bool = False, lagrange: bool = False) -> Case:
    multiplier = (
        [("lagrange", None, True), ("target_gap", "alpha_threshold", [0.8, 5.0]), (None, "initial_alpha", [0.7, 1.5])]
        if lagrange
        else [(None, "alpha_threshold", 0.0), (None, "alpha_learning_rate", 0.0)]
    )
    settings = [
        ("conservative_weight", "conservative_weight", [2.0, 0.5]),
        ("action_samples", "n_action_samples", 10),
        ("max_backup", "max_q_backup", max_backup),
    ]
    noise = ("actor", *(["backup"] if max_backup else []), "here", "next", "uniform")
    return case(label, peer, ACTOR_CRITIC, GAMMA, TEMPERATURE, *settings, *multiplier, noise=noise)


CASES = [
    case("`bc`", "BC", {"actor": "imitator"}),
    case("`td3_bc`", "TD3PlusBC", TD3, GAMMA, *SMOOTHING, ("alpha", "alpha", [2.5, 0.7]), noise=("target",)),
    case(
        "`iql`",
        "IQL",
        {**ACTOR_CRITIC, "value": "value_func"},
        GAMMA,
        ("expectile", "expectile", [0.7, 0.9]),
        ("inverse_temperature", "weight_temp", [3.0, 1.5]),
        ("max_weight", "max_weight", [10.0, 2.0]),
    ),
    case(
        "`rebrac`",
        "ReBRAC",
        TD3,
        GAMMA,
        *SMOOTHING,
        ("actor_penalty", "actor_beta", [0.1, 0.4]),
        ("critic_penalty", "critic_beta", [0.5, 0.2]),
        noise=("target",),
        layer_norm=True,
    ),
    conservative("`cql`", "CQL"),
    conservative("`cql`, max backup", "CQL", max_backup=True),
    conservative("`cql`, Lagrange", "CQL", max_backup=True, lagrange=True),
    conservative("`cal_ql`", "CalQL", max_backup=True),
    case(
        "`edac`, η = 0",
        "SAC",
        ACTOR_CRITIC,
        GAMMA,
        TEMPERATURE,
        ("critics", "n_critics", 5),
        ("eta", None, 0.0),
        noise=("actor", "next"),
    ),
    case("`bc`, discrete", "DiscreteBC", {"actor": "imitator"}, LOGIT_PENALTY),
    case("`cql`, discrete", "DiscreteCQL", DOUBLE_Q, GAMMA, ("conservative_weight", "alpha", [1.0, 4.0])),
    case(
        "`bcq`, discrete",
        "DiscreteBCQ",
        {**DOUBLE_Q, "behaviour": "imitator"},
        GAMMA,
        LOGIT_PENALTY,
        ("threshold", "action_flexibility", [0.3, 0.7]),
        (None, "share_encoder", False),
    ),
]


def request(sizes: dict) -> str:
    return json.dumps({"sizes": sizes, "cases": [dataclasses.asdict(each) for each in CASES]})


def run_peer(python: str, sizes: dict) -> tuple[str, dict[str, Tensor]]:
    """d3rlpy's version, and its tensors as [member, ...], each under the key `case/group/name`."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "peer.pt"
        command = [python, str(Path(__file__).with_name("parity_peer.py")), str(path)]
        done = subprocess.run(command, input=request(sizes), capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        peer = torch.load(path, weights_only=True)
    return peer["version"], {
        f"{each.label}/{group}/{name}": torch.stack([member[group][name] for member in members])
        for each, members in zip(CASES, peer["cases"], strict=True)
        for group, tensors in members[0].items()
        for name in tensors
    }


def record(python: str, path: Path) -> None:
    version, tensors = run_peer(python, RECORDED_SIZES)
    safetensors.torch.save_file(tensors, path, metadata={"d3rlpy": version, "request": request(RECORDED_SIZES)})


def build(case: Case, sizes: dict) -> Algorithm:
    form = registry.algorithm_class(case.name, discrete=case.peer.startswith("Discrete"))
    settings = {key: tuple(value) if isinstance(value, list) else value for key, value in case.ours.items()}
    for field in dataclasses.fields(form.Params):
        if field.name.endswith("hidden_sizes"):
            settings[field.name] = tuple(sizes["hidden"])
        elif field.name.endswith("learning_rate"):
            settings[field.name] = sizes["learning_rate"]
    members = Members(tuple(range(sizes["members"])), torch.device("cpu"))
    setup = Setup(
        members=members,
        observation_size=sizes["observation"],
        action_size=sizes["action"],
        total_steps=2,
        target_rate=members.values(0.005),
        weight_decay=members.values(0),
        discount=members.values(0.99),
    )
    return form(form.Params(**settings), setup)


def part(algorithm: Algorithm, name: str):
    """An attribute of the algorithm, or else of its learner."""
    return getattr(algorithm if hasattr(algorithm, name) else algorithm.learner, name)


def gradient(algorithm: Algorithm, network: str) -> Tensor:
    """After one step, Adam's running mean is a tenth of the gradient."""
    name = "optimizer" if algorithm.discrete and network == "critic" else f"{network}_optimizer"
    return 10 * part(algorithm, name).state()["mean0"]


def compare(case: Case, peer: dict[str, Tensor], sizes: dict) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each quantity's name, and its values in rlx and in d3rlpy, as [member, value]."""
    weights, fields, noise, results = (
        {key.rpartition("/")[2]: value for key, value in peer.items() if key.startswith(f"{case.label}/{group}/")}
        for group in ("weights", "fields", "noise", "results")
    )
    algorithm = build(case, sizes)
    for name, values in weights.items():
        flat = part(algorithm, name).flat
        flat.copy_(values.view_as(flat))
    if case.peer in ("CQL", "CalQL"):
        part(algorithm, "actor").flat[..., -sizes["action"] :] += 1
        noise.setdefault("backup", torch.zeros(sizes["members"], sizes["action"], 1, sizes["rows"]))
    asked = {name: fields[name] for name in algorithm.batch_fields}
    # The second update is the first in which TD3's actor steps.
    ours = algorithm.update(Batch(step=1, progress=torch.tensor(0.5), noise=noise, **asked))
    ours["actions"] = algorithm.act(fields["observations"])
    for name, theirs in results.items():
        value = gradient(algorithm, name.split()[0]) if name.endswith("gradient") else ours[name]
        value = value.detach().double().reshape(sizes["members"], -1)
        yield name, value, theirs.double().reshape_as(value)


def shown(values: Tensor) -> str:
    return ", ".join(f"{float(row if len(row) == 1 else row.norm()):.6f}" for row in values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", required=True, help="the Python of an environment that has d3rlpy")
    parser.add_argument("--record", type=Path, help="save d3rlpy's side in this file, and compare nothing")
    arguments = parser.parse_args()
    if arguments.record:
        record(arguments.peer, arguments.record)
        return
    version, peer = run_peer(arguments.peer, SIZES)
    torch.set_num_threads(1)

    print(f"| Algorithm | Quantity | rlx | d3rlpy {version} | Largest difference |")
    print("|---|---|---|---|---|")
    differences = []
    for each in CASES:
        for name, ours, theirs in compare(each, peer, SIZES):
            differences.append((ours - theirs).abs().max())
            verdict = f"{differences[-1]:.1e}" + ("" if differences[-1] <= TOLERANCE else " **differs**")
            print(f"| {each.label} | {name.replace('_', ' ')} | {shown(ours)} | {shown(theirs)} | {verdict} |")
    largest = torch.stack(differences).max()
    print("\nEach cell has both members. Gradients and actions are shown as norms, and compared entry by entry.")
    print(f"{len(differences)} comparisons. The largest difference is {largest:.1e}, and the limit {TOLERANCE:.0e}.")
    if not largest <= TOLERANCE:  # a NaN fails too
        raise SystemExit(1)


if __name__ == "__main__":
    main()
