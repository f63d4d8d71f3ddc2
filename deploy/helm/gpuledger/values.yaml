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

# A Secret with the keys viewer-token, exporter-password and exporter-web.yaml. With none, the chart makes
# one, and keeps its contents over upgrades. That takes a look at the cluster, so `helm template` needs this.
existingSecret: ""

# Whether the pods are fitted to OpenShift's security context constraints: true, false, or auto for where it has those.
openshift: auto

exporter:
  enabled: true
  # The folders of a node under which NVIDIA's driver may be installed: the GPU Operator's, and the node's own. The
  # exporter is then privileged, and needs nothing of the container runtime. With none, NVIDIA's runtime must bring the
  # driver and the devices.
  driverRoots: [/run/nvidia/driver, /]
  # With no driverRoots: the class of NVIDIA's container runtime, unless that is the nodes' default.
  runtimeClassName: ""
  # With no driverRoots, for nodes with MIG. It makes the exporter privileged, since NVIDIA's runtime gives a container
  # only the instances that there are when it starts.
  mig: false
  # For nodes with MPS. It lets the exporter read clients' environments and reach the control daemons.
  mps: false
  mpsHostPaths: [/run/nvidia/mps, /var/lib/kubelet/plugins/gpu.nvidia.com, /tmp/nvidia-mps]
  # The namespaces of restartable tenants, in which it may evict pods.
  restartNamespaces: []
  kubeletDir: /var/lib/kubelet
  stateDir: /var/lib/gpuledger-exporter
  # An aggregator outside this release, with aggregator.enabled false.
  aggregatorUrl: ""
  # For that aggregator: a folder that each node has, whose file `token` is that node's own token. With none, all the
  # nodes share the node-token of existingSecret, and any of them can deliver in another's name.
  tokenHostPath: ""
  # A Secret whose ca.crt signs the aggregator's certificate. The default is aggregator.tlsSecret, or else the system's.
  aggregatorCaSecret: ""
  # A Secret with tls.crt, tls.key and ca.crt, for the name gpuledger-exporter.NAMESPACE.svc.
  tlsSecret: ""
  # 500 pods on 56 simulated MIG slices took 30m of CPU and up to 33 MiB: see docs/reference/performance.md. The rest is
  # room for a real driver's library and its calls, and for MPS's control tool, none of which is measured.
  resources:
    requests: { cpu: 50m, memory: 64Mi }
    limits: { cpu: 500m, memory: 256Mi }
  # The chart adds to this and to nodeSelector what makes the exporter leave a node while the GPU Operator asks for that.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{ key: nvidia.com/gpu.present, operator: In, values: ["true"] }]
          - matchExpressions: [{ key: feature.node.kubernetes.io/pci-10de.present, operator: In, values: ["true"] }]
          - matchExpressions: [{ key: feature.node.kubernetes.io/pci-0302_10de.present, operator: In, values: ["true"] }]
          - matchExpressions: [{ key: feature.node.kubernetes.io/pci-0300_10de.present, operator: In, values: ["true"] }]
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
