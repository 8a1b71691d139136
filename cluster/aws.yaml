# A Ray cluster on AWS: an on-demand CPU head, and spot GPU workers that come and go with the work.
# Replace each YOUR_..., then, in the root of the clone, with rlx[s3] installed:
#
#   ray up cluster/aws.yaml
#   ray dashboard cluster/aws.yaml      # an SSH tunnel; leave it open
#   cluster/submit.sh tune_configs/seeds.yaml s3://YOUR_BUCKET/runs/seeds \
#       --data.path=s3://YOUR_BUCKET/data/pendulum --resources.gpu=0.25
#
# docs/cluster.md lists the rules of the security group, and the rights of the two instance profiles.
cluster_name: rlx
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver, and no trials
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image ami-YOUR_IMAGE  # Ubuntu 24.04 with NVIDIA's driver 580 or later, which the pinned torch needs
      IamInstanceProfile: {Name: YOUR_HEAD_PROFILE}
      # Without a group of your own, Ray makes one that opens SSH to every address.
      SecurityGroupIds: [sg-YOUR_GROUP]
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150, VolumeType: gp3}}
  spot_gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: YOUR_WORKER_PROFILE}  # workers write checkpoints to the bucket themselves
      SecurityGroupIds: [sg-YOUR_GROUP]
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150, VolumeType: gp3}}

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
  - ~/rlx-venv/bin/pip install --quiet --constraint ~/rlx/constraints.txt "$HOME/rlx[optuna,s3]"
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - >-
    bash ~/rlx/cluster/node.sh run ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=$HOME/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - bash ~/rlx/cluster/node.sh run ray start --address=$RAY_HEAD_IP:6379
