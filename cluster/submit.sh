#!/usr/bin/env bash
# Submits a sweep to a running Ray cluster, and follows its output.
#
#   cluster/submit.sh [--print] SWEEP_FILE OUT [--KEY=VALUE ...]
#
# The current folder is uploaded, less what .gitignore names, so SWEEP_FILE is relative to it. It may hold 100 MiB.
# OUT must outlive the job: an absolute path that every node shares, or an s3:// or gs:// URL.
# RAY_ADDRESS is the cluster's dashboard (default http://127.0.0.1:8265). Ray reads its token from
# RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token. --print shows the command, and does not run it.
set -euo pipefail
print=false
if [ "${1-}" = --print ]; then
  print=true
  shift
fi
if [ $# -lt 2 ]; then
  sed -n '2,9s/^# \{0,1\}//p' "$0" >&2
  exit 2
fi
sweep=$1 out=$2
shift 2
if [[ $out != /* && $out != s3://* && $out != gs://* ]]; then
  echo "error: OUT must be an absolute path, or an s3:// or gs:// URL, not $out. A job's own folder is temporary." >&2
  exit 2
fi

secret='://[^ ]*[^/]@|[?&;][[:alnum:]_.-]*(pass|pwd|secret|token|key)[[:alnum:]_.-]*='
for word in "$out" "$@"; do
  if [[ $word =~ $secret ]]; then
    echo "error: An argument holds a login, and Ray records a job's command for all to read. Leave it out, and set" \
      "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD where Ray starts on the head." >&2
    exit 2
  fi
done

command=(
  ray job submit
  --address "${RAY_ADDRESS:-http://127.0.0.1:8265}"
  --runtime-env "$(dirname "$0")/runtime_env.yaml"
  --working-dir .
  -- rlx sweep "$sweep" --out "$out" "$@"
)
if $print; then
  printf '%q ' "${command[@]}"
  echo
else
  # Ray may be installed apart from the PATH's Python, as pipx does it.
  ray=$(command -v ray) || { echo "error: ray is not on the PATH. Activate rlx's environment." >&2 && exit 2; }
  python=$(dirname "$(readlink -f "$ray")")/python
  [ -x "$python" ] || python=python3
  "$python" "$(dirname "$0")/check_upload.py" "$(dirname "$0")/runtime_env.yaml"
  exec "${command[@]}"
fi
