# A Ray cluster on Google Cloud: an on-demand CPU head, and spot GPU workers that come and go with the work.
# Replace each YOUR_..., then, in the root of the clone, with google-api-python-client installed:
#
#   ray up cluster/gcp.yaml
#   ray dashboard cluster/gcp.yaml      # an SSH tunnel; leave it open
#   cluster/submit.sh tune_configs/seeds.yaml gs://YOUR_BUCKET/runs/seeds \
#       --data.path=gs://YOUR_BUCKET/data/pendulum --resources.gpu=0.25
#
# docs/cluster.md lists the firewall rules of the network, and the rights of the workers' service account.
cluster_name: rlx
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: gcp
  project_id: YOUR_PROJECT
  region: us-central1
  availability_zone: us-central1-a
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver, and no trials
    node_config:
      machineType: n2-standard-4
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 150
            # Ubuntu 24.04 with NVIDIA's driver 580 or later, which the pinned torch needs
            sourceImage: projects/YOUR_IMAGE_PROJECT/global/images/family/YOUR_IMAGE_FAMILY
      # Without a subnet of your own, Ray takes the region's first, whatever its firewall lets in.
      networkInterfaces: &network
        - subnetwork: projects/YOUR_PROJECT/regions/us-central1/subnetworks/YOUR_SUBNET
          accessConfigs: [{name: External NAT, type: ONE_TO_ONE_NAT}]
  spot-gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      machineType: g2-standard-8  # comes with one L4
      scheduling: {provisioningModel: SPOT, instanceTerminationAction: DELETE, onHostMaintenance: TERMINATE}
      disks: *disks
      networkInterfaces: *network
      # Workers write checkpoints to the bucket themselves. `ray up` makes an account for the head alone.
      serviceAccounts:
        - email: YOUR_WORKER_ACCOUNT@YOUR_PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/cloud-platform]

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
  - sudo apt-get -o DPkg::Lock::Timeout=600 update && sudo apt-get -o DPkg::Lock::Timeout=600 install -y python3-venv g++
  - python3 -m venv ~/rlx-venv
  - ~/rlx-venv/bin/pip install --quiet --constraint ~/rlx/constraints.txt "$HOME/rlx[gcs,optuna]"
head_setup_commands:
  - ~/rlx-venv/bin/pip install --quiet --constraint ~/rlx/constraints.txt google-api-python-client
worker_setup_commands: []

head_start_ray_commands:
  - >-
    bash ~/rlx/cluster/node.sh run ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=$HOME/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - bash ~/rlx/cluster/node.sh run ray start --address=$RAY_HEAD_IP:6379
