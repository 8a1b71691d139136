# One sweep on Kubernetes, with KubeRay 1.6 or later: a cluster starts, runs it, and is deleted.
# Build and push cluster/Dockerfile, replace each YOUR_..., then:
#
#   kubectl apply -f cluster/rayjob.yaml
#   kubectl logs -f job/rlx-sweep
#
# YOUR_CLAIM is a ReadWriteMany volume that user 1000 can write to, with Minari's datasets in its folder minari/.
# YOUR_MLFLOW_SERVER keeps the tracking, since a store on the head pod would be deleted with it. Without a server, put
# --tracking.enabled=false in its place, and run `rlx sync` on the results afterwards.
# GPU nodes need NVIDIA's driver 580 or later, for the pinned torch. On GKE, ask for gpu-driver-version=latest.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rlx-sweep
spec:
  entrypoint: >-
    rlx sweep /opt/rlx/tune_configs/minari_mujoco.yaml --out /mnt/shared/runs/minari_mujoco --resources.gpu=0.25
    --tracking.uri=http://YOUR_MLFLOW_SERVER:5000
  runtimeEnvYAML: |
    env_vars:
      MINARI_DATASETS_PATH: /mnt/shared/minari
  backoffLimit: 2  # each new try resumes the sweep from --out
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  submitterPodTemplate:
    metadata:
      labels: {app: rlx-sweep}
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: &image YOUR_REGISTRY/rlx:YOUR_TAG
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}  # KubeRay makes the token, and keeps it in a Secret
    enableInTreeAutoscaling: true
    headGroupSpec:
      serviceType: ClusterIP
      enableIngress: false
      # The operator and the submitter call the dashboard from their own pods, so it cannot be bound to 127.0.0.1.
      # The NetworkPolicy below keeps other pods out.
      rayStartParams: {num-cpus: "0"}
      template:
        metadata:
          labels: {app: rlx-sweep}
        spec:
          containers:
            - name: head
              image: *image
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts: &mounts
                - {name: shared, mountPath: /mnt/shared}
          volumes: &volumes
            - name: shared
              persistentVolumeClaim: {claimName: YOUR_CLAIM}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          metadata:
            labels: {app: rlx-sweep}
          spec:
            # For spot nodes, add your provider's nodeSelector and toleration here.
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                resources:
                  requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}
                volumeMounts: *mounts
            volumes: *volumes
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rlx-sweep
spec:
  podSelector:
    matchLabels: {app: rlx-sweep}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: rlx-sweep}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: YOUR_OPERATOR_NAMESPACE}
      ports:
        - {protocol: TCP, port: 8265}
