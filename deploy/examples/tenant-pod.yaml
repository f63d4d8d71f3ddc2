# This tenant's pod starts through the launcher, and can report its progress to /run/gpuledger/progress.sock. Its
# namespace must be in the chart's tenants.namespaces, and may enforce Pod Security's baseline.
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  restartPolicy: Never
  containers:
    - name: train
      image: registry.example.com/train
      command: [/run/gpuledger/bin/gpuledger-exporter, run, --state-dir, /run/gpuledger, --]
      args: [python3, train.py]
      resources:
        limits: { nvidia.com/gpu: 1 }
      volumeMounts:
        - { name: gpuledger, mountPath: /run/gpuledger }
  volumes:
    - name: gpuledger
      persistentVolumeClaim: { claimName: gpuledger-node, readOnly: true }
