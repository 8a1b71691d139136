"""A password reaches the server that it is for, and no file, message or other server."""

import base64
import contextlib
import json
import os
import shutil
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli, finish, flags, refused, spawn
from benchmarks.harness.processes import free_port, mlflow_server, wait_for
from benchmarks.harness.samples import SMALL, write_sweep
from rlx.core.credentials import Address

SECRET = "Zq7hunter"
FORMS = {
    "plain": f"http://me:{SECRET}@HOST",
    "e-mail": f"http://me@plant.example:{SECRET}@HOST",
    "slash": f"http://me:{SECRET}/{SECRET}@HOST",
    "like a port": f"http://jo.doe:42/{SECRET}@HOST",
    "spaces": f"http://me:{SECRET} and {SECRET}@HOST",
    "quoted": f' "http://me:{SECRET}@HOST"',
    "query": f"http://HOST?password={SECRET}",
    "token": f"http://{SECRET}@HOST",
    "no scheme": f"me:{SECRET}@HOST",
    "no scheme or port": f"mlflow?password={SECRET}",
}
LOOPBACK_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
TRACKED = {**SMALL, "tracking.enabled": True}


def address(form, port):
    return FORMS[form].replace("HOST", f"127.0.0.1:{port}")


def leaks(*folders):
    files = [Path(parent, name) for folder in folders for parent, _, names in os.walk(folder) for name in names]
    return [str(file) for file in files if file.is_file() and SECRET.encode() in file.read_bytes()]


def discreet(*words, status=0):
    done = cli(*words)
    assert done.status == status, done.err
    assert SECRET not in done.out + done.err
    return done


def stored_run(**changes):
    """A released run in the working folder, with other settings in its record."""
    shutil.copytree(ROOT / "tests/fixtures/stored/v1", ".", dirs_exist_ok=True)
    record = json.loads(Path("run/run.json").read_text())
    record["config"].update(changes)
    Path("run/run.json").write_text(json.dumps(record))


@pytest.fixture
def server():
    """The port of a server that turns every request down and quotes its login, and the logins that it has seen."""
    logins = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            kind, _, value = self.headers.get("Authorization", "").partition(" ")
            logins.append(base64.b64decode(value).decode() if kind == "Basic" else f"{kind} {value}")
            self.send_response(403)
            self.end_headers()
            self.wfile.write(f"{logins[-1]} may not enter".encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running.server_port, logins
        running.shutdown()


PIECES = st.lists(st.sampled_from([*"/?#@:&;=%+!$'\"()[].-_é", "42", "a", "%2F", "key=", "://"]), max_size=4).map(
    "".join
)


@settings(max_examples=150)
@example("http://", "jo.doe", "42/", "", "mlflow.example", "")
@example("http://", "me", "", "?key=", "localhost", "")
@given(
    st.sampled_from(["http://", "https://", "postgresql+psycopg2://", ""]),
    st.sampled_from(["me", "jo.doe", "me@plant.example", "me%40plant.example"]),
    PIECES,
    PIECES,
    st.sampled_from(["localhost", "mlflow:5000", "mlflow.example", "127.0.0.1:5000", "[::1]:5000"]),
    st.sampled_from(["", "/", "/team/a"]),
)
def test_no_part_of_a_password_survives_in_an_address_or_a_message(scheme, user, start, middle, host, path):
    from rlx.core.credentials import Address, redact

    password = f"{start}{SECRET}{middle}{SECRET}" if scheme else f"{SECRET}{middle.replace('://', '')}{SECRET}"
    # After what could be a whole address, such as me:42 or me:a@b, a secret parameter is read as one.
    assume(not ("key=" in password and ("@" in password or start.startswith("42"))))
    uris = [f"{scheme}{user}:{password}@{host}{path}"]
    uris += [f"{scheme}{host}{path}?ssl=1&password={password}", f"{scheme}{SECRET}@{host}{path}"] if scheme else []
    for uri in uris:
        public = Address.parse(uri).public
        assert SECRET not in public and host + path in public
        for message in (uri, f"Cannot reach {uri}.", f"It is '{uri}', not", f"--tracking.uri={uri}"):
            assert SECRET not in redact(message)


@pytest.mark.parametrize(
    "text", ["s3://bucket/me@plant/run", "https://files.example/a@b.csv", "http://127.0.0.1:9/a@b.csv", "me@plant.csv"]
)
def test_an_address_with_no_login_is_left_alone(text):
    from rlx.core.credentials import redact

    assert redact(f"There is no {text} here.") == f"There is no {text} here."


@pytest.mark.parametrize("form", FORMS)
def test_no_form_of_a_password_is_recorded_or_printed(pendulum, form, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "someone")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", SECRET)
    uri = address(form, free_port())
    discreet("train", "bc", pendulum, "--out=run", "--json", *flags({**SMALL, "tracking.uri": uri}))
    discreet("config", "bc", f"--tracking.uri={uri}")
    assert not leaks("run")
    for slip in ([f"--tracking.url={uri}"], [f"tracking.uri={uri}"], [uri], [f"--train.batch_size={uri}"]):
        discreet("train", "bc", pendulum, *slip, status=2)


def test_training_on_from_a_run_does_not_track_where_its_owner_did(server):
    port, logins = server
    stored_run(**{"tracking.uri": f"http://127.0.0.1:{port}", "train.wandb.project": "theirs"})
    discreet("train", "--from=run", "--out=mine", "--tracking.enabled=false")
    config = json.loads(Path("mine/run.json").read_text())["config"]
    assert (config["tracking.uri"], config["train.wandb.project"], logins) == (None, None, [])


def test_sync_sends_nothing_to_an_address_that_only_the_run_names(server, monkeypatch):
    port, logins = server
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", SECRET)
    stored_run(**{"tracking.uri": f"http://127.0.0.1:{port}/theirs"})
    assert f"--tracking.uri=http://127.0.0.1:{port}/theirs" in refused("sync", "run")
    assert not logins


@pytest.mark.slow
def test_credentials_reach_the_server(pendulum, server, monkeypatch):
    port, logins = server
    uri = f"http://me@plant.example:{SECRET}/1@127.0.0.1:{port}"
    discreet("train", "bc", pendulum, "--out=run", *flags({**TRACKED, "tracking.uri": uri}))
    assert set(logins) == {f"me@plant.example:{SECRET}/1"}

    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", f"{SECRET}2")
    alone = finish(spawn("sync", "run"))
    assert logins[-1] == f"me@plant.example:{SECRET}2"
    assert SECRET not in alone.out + alone.err

    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "someone")
    discreet("sync", "run", f"--tracking.uri={address('token', port)}", status=1)
    assert logins[-1] == f"Bearer {SECRET}"


def listeners(process):
    """The name, the address and Ray's switch of each process that listens, from this one down."""
    found = set()
    with contextlib.suppress(psutil.Error):
        for member in [top := psutil.Process(process.pid), *top.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                ips = [one.laddr.ip for one in member.net_connections("tcp") if one.status == psutil.CONN_LISTEN]
                found |= {(member.name(), ip, member.environ().get(LOOPBACK_SWITCH)) for ip in ips}
    return found


@pytest.fixture(scope="module")
def swept(tmp_path_factory, pendulum):
    """A sweep with a home of its own, that was given a password on its command line and two in its environment."""
    home, inputs, port = Path(tempfile.mkdtemp(prefix="rlx-")), tmp_path_factory.mktemp("inputs"), free_port()
    shutil.copy(Path.home() / "ray_bootstrap_config.yaml", home)
    places = {**dict.fromkeys(("HOME", "RAY_TMPDIR", "TMPDIR"), str(home)), "RLX_CACHE": str(home / "cache")}
    config = {**TRACKED, "model.model_name": "bc", "data.path": pendulum, "tracking.uri": address("slash", port)}
    file = write_sweep(inputs / "sweep.yaml", config, metric="train/actor_loss")
    environment = {**os.environ, **places, "MLFLOW_TRACKING_URI": address("plain", port)}
    environment["MLFLOW_TRACKING_PASSWORD"] = SECRET
    environment["RAY_enable_export_api_write"] = "1"  # Ray then writes its list of jobs into its logs
    del environment[LOOPBACK_SWITCH]  # it would put Ray on loopback, whatever rlx does
    with mlflow_server(home, port):
        command = ["sweep", file, "--out", home / "sweep", "--json"]
        process, heard = spawn(*command, f"--tracking.uri={address('e-mail', port)}", env=environment), set()
        wait_for(lambda: heard.update(listeners(process)) or process.poll() is not None or threading.Event().wait(0.3))
        yield finish(process), heard, command, places, port
    shutil.rmtree(home, ignore_errors=True)


@pytest.mark.slow
def test_a_local_sweep_listens_on_loopback_only(swept):
    done, heard, *_ = swept
    assert done.status == 0, done.err
    # On a machine with no other address, only the switch shows that Ray would not have taken one.
    assert {("gcs_server", "0"), ("raylet", "0")} <= {(name, switch) for name, _, switch in heard}
    assert not [(name, ip) for name, ip, _ in heard if not ip_address(ip.removeprefix("::ffff:")).is_loopback]


@pytest.mark.slow
def test_a_password_planted_everywhere_is_found_nowhere(swept, pendulum, monkeypatch, tmp_path_factory):
    from rlx.rllib import BCConfig

    done, _, sweep, places, port = swept
    home, file = Path(places["HOME"]), tmp_path_factory.mktemp("inputs") / "config.yaml"
    for name, value in places.items():
        monkeypatch.setenv(name, value)
    assert done.json["mlflow"]["error"] is None
    assert SECRET not in done.out + done.err
    (jobs,) = home.glob("ray/session_2*/logs/export_events/*DRIVER_JOB*")
    assert "--tracking.uri" in jobs.read_text()
    assert not leaks(home)
    discreet(*sweep)  # now with the sweep file's own address

    train = ["train", "bc", pendulum, "--json", *flags(TRACKED)]
    file.write_text(f"tracking:\n  uri: {address('query', port)}\n")
    discreet(*train, "--out=query", "--config", file)
    discreet(*train, f"--tracking.uri={address('no scheme', port)}", status=2)
    file.write_text(f"tracking:\n  uri: {address('plain', port)}: [\n")
    discreet(*train, "--config", file, status=2)
    discreet("sweep", file, status=2)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address("token", port))
    assert discreet(*train, "--out=token").json["mlflow"]["error"] is None

    monkeypatch.setenv("MLFLOW_TRACKING_URI", address("plain", port))
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", SECRET)
    for name, keys in {"variable": {}, "setting": {"tracking.uri": address("slash", port)}}.items():
        config = BCConfig().offline_data(input_=str(pendulum))
        algorithm = config.training(hidden_sizes=[16], updates_per_iteration=2, settings=keys).build_algo()
        assert SECRET not in str(algorithm.train())
        algorithm.save_to_path(name)
        algorithm.stop()
    discreet("export", "variable", "--format=onnx", "--out=policy.onnx", "--json")
    discreet("export", home / "sweep", "--format=mlflow", "--out=model", "--json")
    discreet("report", home / "sweep", "--json")
    assert len(list(home.glob("artifacts/**/policy/run.json"))) == 4  # of two runs, and of each one's seed
    assert list(Path("variable").rglob("*.pkl"))
    assert not leaks(".", home)


def test_a_password_with_a_slash_is_found_although_urlsplit_misreads_it():
    uri = f"postgresql://ann:ab/{SECRET}@localhost/runs"
    assert (urlsplit(uri).password, urlsplit(uri).path) == (None, f"/{SECRET}@localhost/runs")
    address = Address.parse(uri)
    assert (address.password, address.public) == (f"ab/{SECRET}", "postgresql://ann@localhost/runs")
