# rlx and Ray, for any node of a cluster. In the root of the clone:
#
#   docker build -f cluster/Dockerfile -t YOUR_REGISTRY/rlx:YOUR_TAG .
#
# PyTorch's wheel brings the CUDA libraries, so a GPU node needs only NVIDIA's container runtime, and its
# driver 580 or later, which the pinned torch requires.
FROM python:3.11-slim-bookworm

# KubeRay's health probes call wget, and g++ builds rlx's kernel.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ procps wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml hatch_build.py constraints.txt README.md LICENSE /opt/rlx/
COPY rlx /opt/rlx/rlx
COPY tune_configs /opt/rlx/tune_configs
RUN pip install --no-cache-dir --constraint /opt/rlx/constraints.txt "/opt/rlx[gcs,optuna,s3]"

ENV RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver's libraries and nvidia-smi here, and sets no variable.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
RUN useradd --create-home --uid 1000 rlx
USER 1000
WORKDIR /home/rlx
CMD ["rlx", "--help"]
