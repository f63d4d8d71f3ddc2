# A cluster takes one release, since the exporter's folders on a node have one owner.

image:
  # Build it from the project's Dockerfile, and push it where the nodes can pull it.
  repository: gpuledger
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The TOML of both programs, as with --set-file config=gpuledger.toml. A change restarts them.
config: ""

# A Secret with the keys node-token, viewer-token, exporter-password and exporter-web.yaml. With none, the chart makes
# one, and keeps its contents over upgrades. That takes a look at the cluster, so `helm template` needs this.
existingSecret: ""

exporter:
  enabled: true
  # The class of NVIDIA's container runtime; "" where that is the nodes' default.
  runtimeClassName: nvidia
  # For nodes with MIG. NVIDIA's runtime gives MIG's monitoring device only to a container that has SYS_ADMIN.
  mig: false
  # For nodes with MPS. It lets the exporter read clients' environments and reach the control daemons.
  mps: false
  mpsHostPaths: [/run/nvidia/mps, /var/lib/kubelet/plugins/gpu.nvidia.com, /tmp/nvidia-mps]
  # The namespaces of restartable tenants, in which it may evict pods.
  restartNamespaces: []
  kubeletDir: /var/lib/kubelet
  stateDir: /var/lib/gpuledger-exporter
  # An aggregator outside this release, with aggregator.enabled false. Its node token goes in existingSecret.
  aggregatorUrl: ""
  # A Secret whose ca.crt signs the aggregator's certificate. The default is aggregator.tlsSecret, or else the system's.
  aggregatorCaSecret: ""
  # A Secret with tls.crt, tls.key and ca.crt, for the name gpuledger-exporter.NAMESPACE.svc.
  tlsSecret: ""
  # 500 pods on 56 simulated MIG slices took 30m of CPU and up to 33 MiB: see docs/footprint.md. The rest is room for
  # a real driver's library and its calls, and for MPS's control tool, none of which is measured.
  resources:
    requests: { cpu: 50m, memory: 64Mi }
    limits: { cpu: 500m, memory: 256Mi }
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{ key: nvidia.com/gpu.present, operator: In, values: ["true"] }]
          - matchExpressions: [{ key: feature.node.kubernetes.io/pci-10de.present, operator: In, values: ["true"] }]
  nodeSelector: {}
  # A node that is tainted still has GPUs to account for.
  tolerations: [{ operator: Exists }]
  priorityClassName: ""
  podAnnotations: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

aggregator:
  enabled: true
  # A Secret with tls.crt, tls.key and ca.crt, for the name gpuledger.NAMESPACE.svc.
  tlsSecret: ""
  # The volume outlives the release. The default class is the cluster's.
  storage: { size: 20Gi, className: "" }
  serviceType: ClusterIP
  # A debug build took 214 MiB to serve and query the demo's month of ten GPUs. A large fleet is not measured.
  resources:
    requests: { cpu: 250m, memory: 512Mi }
    limits: { memory: 2Gi }
  affinity: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
  extraArgs: []
  # As for a receiver's secret_env or secret_file.
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# How tenants' pods reach the progress socket and the launcher: through a claim on a folder of their own node.
tenants:
  # Each gets the claim gpuledger-node.
  namespaces: []
  # NAMESPACE/NAME of claims that something else makes, as a virtual cluster does. NAME begins with gpuledger-node.
  claims: []
  # It must be on a file system that lets programs run.
  hostPath: /var/lib/gpuledger-node

prometheus:
  # Only pods in this namespace can connect to the exporters.
  namespace: monitoring
  # The ServiceMonitors and the PrometheusRule: true, false, or auto for where the Prometheus Operator is installed.
  operator: auto
  # What its Prometheus selects them by, such as release: kube-prometheus-stack.
  labels: {}
  interval: 15s

networkPolicy:
  enabled: true
  # More NetworkPolicy peers that may connect to the exporters.
  extraPeers: []
