"""The files in cluster/: valid to Ray, closed to the world, and in step with rlx."""

import os
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.commands import finish
from rlx.cli.arguments import parse_arguments
from rlx.config.sweep import read_sweep

CLUSTER = ROOT / "cluster"
LAUNCHERS = ["local", "aws", "gcp"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
BUILD_NEEDS = {"hatch_build.py", "pyproject.toml", "constraints.txt", "README.md", "LICENSE", "rlx", "tune_configs"}


def launcher(name):
    return yaml.safe_load((CLUSTER / f"{name}.yaml").read_text())


def validated(config):
    """With Ray's defaults filled in, as `ray up` sees it."""
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(config)
    validate_config(config)
    return config


def start_options(config, role):
    """As `ray start` reads them."""
    from ray.scripts.scripts import start

    (command,) = config[f"{role}_start_ray_commands"]
    words = shlex.split(command.partition("~/rlx/cluster/node.sh run ray start ")[2])
    assert words
    return start.make_context("start", words).params


def assert_installs_rlx_by_path(text, folder):
    (extras,) = re.findall(rf'pip install .*--constraint \S+/constraints.txt "{re.escape(folder)}\[(.*)\]"', text)
    assert set(extras.split(",")) <= set(PROJECT["project"]["optional-dependencies"])
    return extras.split(",")


def submit(*words):
    return subprocess.run([CLUSTER / "submit.sh", *words], capture_output=True, text=True)


def test_every_yaml_is_checked_here():
    assert {path.stem for path in CLUSTER.glob("*.yaml")} == {*LAUNCHERS, "rayjob", "runtime_env"}


@pytest.mark.parametrize("name", LAUNCHERS)
def test_ray_accepts_a_launcher_file_and_rejects_a_broken_one(name):
    from jsonschema import ValidationError

    assert validated(launcher(name))["provider"]["type"] == name
    with pytest.raises(ValidationError, match="setup_comands"):
        validated({**launcher(name), "setup_comands": []})
    if name != "local":
        with pytest.raises(ValueError, match="head_node_type"):
            validated({**launcher(name), "head_node_type": "missing"})


@pytest.mark.parametrize("name", LAUNCHERS)
@pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecatedSince20")  # from Ray Serve, which `ray` imports
def test_a_launcher_keeps_the_token_and_hides_the_dashboard(name):
    config = validated(launcher(name))
    head, worker = start_options(config, "head"), start_options(config, "worker")
    assert config["auth_mode"] == "token"
    assert (head["head"], head["dashboard_host"]) == (True, "127.0.0.1")
    assert worker["address"] == f"$RAY_HEAD_IP:{head['port']}"
    for unwanted in ("0.0.0.0", "::/0", "RAY_AUTH_MODE", "ray stop", "ray-wheels"):
        assert unwanted not in yaml.safe_dump(config, width=10_000)


@pytest.mark.parametrize("name", LAUNCHERS)
def test_a_launcher_installs_the_clone_on_every_node(name):
    config = validated(launcher(name))
    assert config["file_mounts"] == {f"~/rlx/{path}": path for path in {*BUILD_NEEDS, "cluster"}}
    assert all((ROOT / path).exists() for path in config["file_mounts"].values())
    for role in ("head", "worker"):
        commands = "\n".join(config[f"{role}_setup_commands"])
        extras = assert_installs_rlx_by_path(commands, "$HOME/rlx")
        assert ("gcs" if name == "gcp" else "s3") in extras


@pytest.mark.parametrize(("name", "spot"), [("aws", "'MarketType': 'spot'"), ("gcp", "'provisioningModel': 'SPOT'")])
def test_a_cloud_has_a_steady_head_and_spot_gpu_workers_on_a_named_network(name, spot):
    config = launcher(name)
    head = config["available_node_types"].pop(config["head_node_type"])
    (worker,) = config["available_node_types"].values()
    assert (head["resources"], spot in str(head)) == ({"CPU": 0}, False)
    assert (worker["resources"]["GPU"], spot in str(worker)) == (1, True)
    assert worker["min_workers"] == 0 < worker["max_workers"]
    for node in (head["node_config"], worker["node_config"]):
        if name == "aws":
            assert node["SecurityGroupIds"] == ["sg-YOUR_GROUP"]
            assert node["IamInstanceProfile"]["Name"].startswith("YOUR_")
        else:
            assert node["networkInterfaces"][0]["subnetwork"].endswith("/YOUR_SUBNET")
    assert name == "aws" or worker["node_config"]["serviceAccounts"][0]["email"].startswith("YOUR_")


@pytest.mark.parametrize("name", ["aws.yaml", "gcp.yaml", "local.yaml", "rayjob.yaml", "Dockerfile"])
def test_a_file_names_the_driver_that_the_pinned_torch_needs(name):
    assert "torch==2.13.0" in (ROOT / "constraints.txt").read_text().split()
    assert "driver 580" in (CLUSTER / name).read_text()


def test_the_scripts_parse_and_stop_no_other_ray():
    for script in CLUSTER.glob("*.sh"):
        assert os.access(script, os.X_OK)
        subprocess.run(["bash", "-n", script], check=True)
        assert not re.search("ray (stop|down)|pkill|killall", script.read_text())


def test_the_rayjob_is_private_and_its_pods_share_the_results():
    job, policy = yaml.safe_load_all((CLUSTER / "rayjob.yaml").read_text())
    assert (job["apiVersion"], job["kind"], job["spec"]["shutdownAfterJobFinishes"]) == ("ray.io/v1", "RayJob", True)
    cluster = job["spec"]["rayClusterSpec"]
    head = cluster["headGroupSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert (head["serviceType"], head["enableIngress"]) == ("ClusterIP", False)
    assert f"ray=={cluster['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()
    assert not re.search("hostNetwork|hostPort|ipBlock", str([job, policy]))

    nodes = [group["template"] for group in (head, *cluster["workerGroupSpecs"])]
    for pod in (*nodes, job["spec"]["submitterPodTemplate"]):
        assert pod["metadata"]["labels"] == policy["spec"]["podSelector"]["matchLabels"]
        assert [container["image"] for container in pod["spec"]["containers"]] == ["YOUR_REGISTRY/rlx:YOUR_TAG"]
    own, operator = policy["spec"]["ingress"]
    assert own == {"from": [{"podSelector": policy["spec"]["podSelector"]}]}
    assert operator["from"][0]["namespaceSelector"]["matchLabels"]
    assert [port["port"] for port in operator["ports"]] == [8265]

    program, *words = shlex.split(job["spec"]["entrypoint"])
    arguments = parse_arguments(words)
    assert (program, arguments.function) == ("rlx", "sweep")
    assert read_sweep(ROOT / Path(arguments.file).relative_to("/opt/rlx"), arguments.keys).resources.gpu > 0
    assert arguments.keys["tracking.uri"].startswith("http://")  # a store on the head pod would go with it
    datasets = yaml.safe_load(job["spec"]["runtimeEnvYAML"])["env_vars"]["MINARI_DATASETS_PATH"]
    for pod in nodes:
        (mount,), (volume,) = pod["spec"]["containers"][0]["volumeMounts"], pod["spec"]["volumes"]
        assert volume == {"name": mount["name"], "persistentVolumeClaim": {"claimName": "YOUR_CLAIM"}}
        assert all(Path(path).is_relative_to(mount["mountPath"]) for path in (arguments.out, datasets))


def test_ray_accepts_the_runtime_environments():
    from ray.runtime_env import RuntimeEnv

    job = next(yaml.safe_load_all((CLUSTER / "rayjob.yaml").read_text()))
    for text in (job["spec"]["runtimeEnvYAML"], (CLUSTER / "runtime_env.yaml").read_text()):
        fields = yaml.safe_load(text)
        assert set(fields) <= RuntimeEnv.known_fields
        assert RuntimeEnv(**fields).env_vars() == fields["env_vars"]


def test_the_dockerfile_copies_what_the_build_needs_and_no_more():
    text = (CLUSTER / "Dockerfile").read_text()
    copied = {word for line in re.findall("^COPY (.*)", text, re.MULTILINE) for word in line.split()[:-1]}
    ignored = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in ignored
    assert copied == BUILD_NEEDS == {line[1:] for line in ignored if line.startswith("!")}
    project, wheel = PROJECT["project"], PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]
    named = [project["readme"], *project["license-files"], *wheel["packages"], *wheel["force-include"]]
    assert {Path(path).parts[0] for path in named} <= copied
    assert {"gcs", "s3"} <= set(assert_installs_rlx_by_path(text, "/opt/rlx"))
    assert "ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in text
    assert "\nUSER 1000\n" in text


@pytest.mark.parametrize("out", ["/mnt/shared/it's mine", "s3://bucket/runs", "gs://bucket/runs"])
def test_submit_gives_ray_and_rlx_arguments_that_they_take(out):
    from ray.dashboard.modules.job.cli import submit as ray_submit

    words = shlex.split(submit("--print", "my sweep.yaml", out, "--train.seeds=[0, 1]").stdout)
    assert words[:3] == ["ray", "job", "submit"]
    job = ray_submit.make_context("submit", words[3:]).params
    assert (job["address"], job["working_dir"]) == ("http://127.0.0.1:8265", ".")
    assert Path(job["runtime_env"]) == CLUSTER / "runtime_env.yaml"
    arguments = parse_arguments(job["entrypoint"][1:])
    assert (job["entrypoint"][0], arguments.function, arguments.file) == ("rlx", "sweep", "my sweep.yaml")
    assert (arguments.out, arguments.keys) == (out, {"train.seeds": "[0, 1]"})


@pytest.mark.parametrize(
    ("words", "message"), [([], "SWEEP_FILE OUT"), (["runs/a"], "absolute path"), (["az://bucket/a"], "gs://")]
)
def test_submit_refuses_results_that_would_be_lost(words, message):
    done = submit("--print", "s.yaml", *words)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    "uri", ["http://me:hunter2@host", "https://hunter2@host", "postgresql://h/db?password=hunter2"]
)
def test_submit_keeps_a_password_out_of_the_job_that_ray_records(uri):
    done = submit("--print", "s.yaml", "/shared/a", f"--tracking.uri={uri}")
    assert (done.returncode, done.stdout) == (2, "")
    assert "MLFLOW_TRACKING_PASSWORD" in done.stderr and "hunter2" not in done.stderr
    assert submit("--print", "s.yaml", "/shared/a", "--tracking.uri=http://host:5000").returncode == 0


def test_submit_refuses_a_folder_that_is_too_large_to_upload():
    for name in ("log.csv", "ignored.csv", "runs/old.csv"):
        Path(name).parent.mkdir(exist_ok=True)
        with Path(name).open("wb") as file:
            file.truncate(101 * 2**20)
    Path(".gitignore").write_text("ignored.csv")
    done = submit("s.yaml", "/shared/a")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert "upload 101.0 MiB" in done.stderr and "are log.csv (101.0 MiB)" in done.stderr


def test_a_node_does_not_stop_a_process_that_took_over_its_id(tmp_path):
    record = tmp_path / ".rlx-node" / os.uname().nodename / "process"
    record.parent.mkdir(parents=True)
    with subprocess.Popen(["sleep", "60"]) as other:
        try:
            record.write_text(f"{other.pid} Thu Jan  1 00:00:00 1970\n")
            subprocess.run([CLUSTER / "node.sh", "stop"], env={**os.environ, "HOME": str(tmp_path)}, check=True)
            assert (other.poll(), record.exists()) == (None, False)
        finally:
            other.kill()


@pytest.mark.slow
def test_ray_up_then_a_job_on_a_worker_leaves_its_results():
    for tool in ("sshd", "ssh", "rsync", "ip", "ps", "unshare"):
        if not shutil.which(tool, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"):
            pytest.skip(f"{tool} is not installed")
    probe = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "true"]
    if os.geteuid() != 0 or subprocess.run(probe, capture_output=True).returncode != 0:
        pytest.skip("it needs root, and the right to make namespaces")

    users = Path("/etc/passwd").read_bytes()
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = finish(subprocess.Popen([CLUSTER / "rehearse.sh", "out"], text=True, start_new_session=True, **pipes))
    assert done.status == 0, done.out
    assert "listens on 127.0.0.1, and answers 401 without the token" in done.out
    assert "The trial ran on the worker" in done.out
    assert "will not" not in Path("out/up.log").read_text()  # Ray's warnings about start commands
    table = rlx.load_results("out/results")
    assert (sorted(table.seed), set(table.status)) == ([0, 1], {"finished"})
    assert rlx.load_policy("out/results").act([1.0, 0.0, 0.0]).shape == (1,)
    assert Path("/etc/passwd").read_bytes() == users
