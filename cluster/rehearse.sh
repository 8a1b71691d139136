#!/usr/bin/env bash
# Tries local.yaml on this machine alone: `ray up` with a head on 127.0.0.1 and a worker on 127.0.0.2, then a sweep.
#
#   cluster/rehearse.sh OUT
#
# OUT is a new folder, which keeps the dataset, the launcher file, logs and the results. It needs rlx on the PATH,
# sshd, rsync, ip, and root. It runs in namespaces of its own, with no network but loopback, and with throwaway
# homes, keys and sshd: the machine's own /etc, homes and processes stay as they are.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
fail() {
  echo "error: $1" >&2
  exit "${2:-1}"
}
step() { echo "== ${SECONDS}s: $1"; }

if [ $# -ne 1 ]; then
  sed -n '2,8s/^# \{0,1\}//p' "$0" >&2
  exit 2
fi
if [ -z "${RLX_REHEARSAL_INSIDE-}" ]; then
  for tool in rlx ray sshd ssh ssh-keygen rsync ip ps unshare; do
    command -v $tool > /dev/null || fail "$tool is not on the PATH." 2
  done
  [ "$(id -u)" = 0 ] || fail "Making namespaces needs root." 2
  [ ! -e "$1" ] || fail "$1 exists. Name a new folder." 2
  # The caller's variables stay outside, so no token, address or proxy of a real cluster gets in.
  # The inner shell is process 1: it reaps orphans, and nothing outlives it.
  exec env -i PATH="$PATH" LANG=C.UTF-8 RLX_REHEARSAL_INSIDE=1 \
    unshare --net --uts --pid --mount --propagation private --mount-proc --kill-child \
    bash -c 'bash "$@"; exit $?' rehearse "$0" "$1"
fi

root=$(cd "$(dirname "$0")/.." && pwd)
prefix=$(cd "$(dirname "$(command -v rlx)")/.." && pwd)
mkdir -p "$1"
out=$(cd "$1" && pwd)

step "a private machine"
ip link set lo up
hostname localhost
mount -t tmpfs -o mode=755 scratch /run
mount -t tmpfs scratch /var/log # sshd records logins there
mkdir -p /run/sshd /run/{you,head,worker}/tmp /run/project
printf '%s\n' 'rlx:*:0:0::/run/head:/bin/bash' 'sshd:*:65534:65534::/run/sshd:/bin/false' > /run/passwd
mount --bind /run/passwd /etc/passwd

# A login inherits no variables, so both sides read these.
cat > /run/environment << 'END'
export TMPDIR=$HOME/tmp RAY_TMPDIR=$HOME/tmp
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 # makes 127.0.0.1 the node's address
export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=
export AUTOSCALER_UPDATE_INTERVAL_S=1
END
cp /run/environment /run/head/.bashrc
grep -v OSX_CLUSTER /run/environment > /run/worker/.bashrc # with that switch, Ray refuses to join a cluster
export HOME=/run/you
source /run/environment

ssh-keygen -q -t ed25519 -N '' -f /run/host_key
ssh-keygen -q -t ed25519 -N '' -f /run/you/key
cat > /run/sshd_config << 'END'
HostKey /run/host_key
AuthorizedKeysFile /run/you/key.pub
AuthenticationMethods publickey
PermitRootLogin prohibit-password
UsePAM no
PidFile none
END
sshd=("$(command -v sshd)" -D -e -f /run/sshd_config)
"${sshd[@]}" -o ListenAddress=127.0.0.1 2> "$out/sshd-head.log" &
servers=($!)
# The worker finds a home of its own at the same path, as on another machine.
unshare --mount bash -c 'mount --bind /run/worker /run/head && exec "$@"' worker \
  "${sshd[@]}" -o ListenAddress=127.0.0.2 2> "$out/sshd-worker.log" &
servers+=($!)
stop_nodes() {
  HOME=/run/worker bash "$root/cluster/node.sh" stop &
  HOME=/run/head bash "$root/cluster/node.sh" stop
  wait $!
}
keep_logs() { cp /run/head/tmp/ray/session_latest/logs/monitor.* "$out" 2> /dev/null || true; }
# Ray keeps its SSH control socket in /tmp, named after the user and the cluster, so each rehearsal has its own name.
name=rehearsal-$RANDOM$RANDOM
digest() { printf %s "$1" | sha256sum | cut -c -10; }
trap 'keep_logs; stop_nodes; kill "${servers[@]}" 2> /dev/null || true; rm -rf "/tmp/ray_ssh_$(digest rlx)/$(digest $name)"' EXIT

rlx collect Pendulum-v1 --episodes 3 --out "$out/pendulum" &
collecting=$!

# There is no network to install from, so the nodes borrow this environment. The rest is local.yaml's own.
"$prefix/bin/python" - "$root/cluster/local.yaml" "$out/cluster.yaml" "$prefix" "$name" << 'END'
import shlex, sys, yaml

source, target, prefix, name = sys.argv[1:]
config = yaml.safe_load(open(source))
config["cluster_name"] = name
config["provider"].update(head_ip="127.0.0.1", worker_ips=["127.0.0.2"])
config["auth"].update(ssh_user="rlx", ssh_private_key="/run/you/key")
config["setup_commands"] = [f"ln -sfn {shlex.quote(prefix)} ~/rlx-venv"]
# The head offers no CPU, so a trial can run only on the worker. The two share one machine's ports.
config["head_start_ray_commands"][-1] += " --num-cpus=0 --object-store-memory=200000000"
config["worker_start_ray_commands"][-1] += (
    " --num-cpus=1 --object-store-memory=200000000 --node-ip-address=127.0.0.2"
    " --dashboard-agent-listen-port=0 --min-worker-port=20000 --max-worker-port=20999"
)
with open(target, "w") as file:
    yaml.safe_dump(config, file, sort_keys=False)
END

step "ray up"
(cd "$root" && ray up --yes --no-config-cache --disable-usage-stats "$out/cluster.yaml") \
  < /dev/null > "$out/up.log" 2>&1 || fail "ray up failed: $(tail -n 40 "$out/up.log")"
wait $collecting

step "the dashboard"
"$prefix/bin/python" - << 'END'
import http.client, psutil, sys

hosts = {c.laddr.ip for c in psutil.net_connections("tcp") if c.status == "LISTEN" and c.laddr.port == 8265}
dashboard = http.client.HTTPConnection("127.0.0.1", 8265, timeout=60)
dashboard.request("GET", "/api/jobs/")
status = dashboard.getresponse().status
print(f"It listens on {', '.join(hosts)}, and answers {status} without the token.")
sys.exit((hosts, status) != ({"127.0.0.1"}, 401))
END

step "ray job submit"
cp "$root/tune_configs/seeds.yaml" /run/project
(cd /run/project && timeout 300 "$root/cluster/submit.sh" seeds.yaml "$out/results" --data.path="$out/pendulum" \
  --train.seeds=[0,1] --train.total_train_steps=50 --eval.n_eval_episodes=1) ||
  fail "The sweep did not finish. The autoscaler's logs are $out/monitor.*."
compgen -G "/run/worker/.cache/rlx/*/tables/*" > /dev/null || fail "The worker never read the dataset."
echo "The trial ran on the worker."

step "stopping the nodes"
stop_nodes
if (exec 3<> /dev/tcp/127.0.0.1/6379) 2> /dev/null; then
  fail "The head is still running."
fi

step "the results"
"$prefix/bin/python" - "$out/results" << 'END'
import sys, rlx

table = rlx.load_results(sys.argv[1])
print(table[["run", "seed", "status"]].to_string(index=False))
sys.exit(list(table.status) != ["finished"] * 2)
END
step "done: the results are in $out/results"
