# A Ray cluster on your own Linux machines. Replace each YOUR_..., then, in the root of the clone:
#
#   ray up cluster/local.yaml
#   ray dashboard cluster/local.yaml    # an SSH tunnel; leave it open
#   cluster/submit.sh tune_configs/seeds.yaml /mnt/shared/runs/seeds --data.path=/mnt/shared/data/pendulum
#
# Each machine needs SSH, rsync, the same python3 (3.11 or later, with venv), and a shared folder at the same path.
# One with a GPU needs NVIDIA's driver 580 or later, for the pinned torch.
# Keep them on a private network: Ray's token guards its ports, but its traffic is not encrypted.
# To stop, run `bash ~/rlx/cluster/node.sh stop` on each machine.
cluster_name: rlx
auth_mode: token

provider:
  type: local
  head_ip: YOUR_HEAD_ADDRESS
  worker_ips: [YOUR_FIRST_WORKER_ADDRESS, YOUR_SECOND_WORKER_ADDRESS]

auth:
  ssh_user: YOUR_USER
  ssh_private_key: ~/.ssh/YOUR_KEY  # it is copied to the head, so make one for this cluster alone

# The clone is copied to every node, and installed by path. The name `rlx` on PyPI is another project's.
file_mounts:
  ~/rlx/rlx: rlx
  ~/rlx/cluster: cluster
  ~/rlx/tune_configs: tune_configs
  ~/rlx/pyproject.toml: pyproject.toml
  ~/rlx/hatch_build.py: hatch_build.py
  ~/rlx/constraints.txt: constraints.txt
  ~/rlx/README.md: README.md
  ~/rlx/LICENSE: LICENSE
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - python3 -m venv ~/rlx-venv
  - ~/rlx-venv/bin/pip install --quiet --constraint ~/rlx/constraints.txt "$HOME/rlx[gcs,optuna,s3]"
head_setup_commands: []
worker_setup_commands: []

# Autoscaler v2, which `ray up` turns on, loses track of a head on your own machine, and then starts no worker.
head_start_ray_commands:
  - >-
    RAY_enable_autoscaler_v2=0
    bash ~/rlx/cluster/node.sh run ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=$HOME/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - bash ~/rlx/cluster/node.sh run ray start --address=$RAY_HEAD_IP:6379
