# Install only one release in a cluster, since only one exporter can use the folders on a node.

image:
  # Build it from the project's Dockerfile, and push it where the nodes can pull it.
  repository: gpuledger
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# This is the TOML configuration of both programs. Pass a file with --set-file config=gpuledger.toml. A change restarts
# the pods.
config: ""

# This is the CSV file or the workbook that the configuration's key `roster` names. Pass it with
# --set-file roster=teams.xlsx. A change restarts the pods.
roster: ""

# This names a Secret with the keys viewer-token, exporter-password and exporter-web.yaml. If it is empty, the chart
# makes one and keeps its contents over upgrades. To do that it must read the cluster, so set this for `helm template`.
existingSecret: ""

# Set this to true to fit the pods to OpenShift's security context constraints. With auto, the chart detects OpenShift.
openshift: auto

exporter:
  enabled: true
  # These are the folders of a node under which NVIDIA's driver may be installed: the GPU Operator's, and the node's own.
  # The exporter is then privileged, and needs nothing from the container runtime. If the list is empty, NVIDIA's runtime
  # must provide the driver and the devices.
  driverRoots: [/run/nvidia/driver, /]
  # If driverRoots is empty, name the RuntimeClass of NVIDIA's container runtime here, unless that is the nodes' default.
  runtimeClassName: ""
  # If driverRoots is empty, set this for nodes with MIG. It makes the exporter privileged, since NVIDIA's runtime gives
  # a container only the instances that exist when it starts.
  mig: false
  # Set this for nodes with MPS. It lets the exporter read clients' environments and reach the control daemons.
  mps: false
  mpsHostPaths: [/run/nvidia/mps, /var/lib/kubelet/plugins/gpu.nvidia.com, /tmp/nvidia-mps]
  # The exporter may evict pods in these namespaces. List those of the restartable tenants.
  restartNamespaces: []
  kubeletDir: /var/lib/kubelet
  stateDir: /var/lib/gpuledger-exporter
  # To deliver to an aggregator outside this release, give its URL here and set aggregator.enabled to false.
  aggregatorUrl: ""
  # For that aggregator, name a folder on each node whose file `token` has that node's own token. If this is empty, all
  # nodes share the node-token of existingSecret, and any of them can deliver in another's name.
  tokenHostPath: ""
  # This names a Secret whose ca.crt signs the aggregator's certificate. The default is aggregator.tlsSecret, or else
  # the system's authorities.
  aggregatorCaSecret: ""
  # To serve TLS, name a Secret with tls.crt, tls.key and ca.crt for the name gpuledger-exporter.NAMESPACE.svc.
  tlsSecret: ""
  # 500 pods on 56 simulated MIG slices took 30m of CPU and up to 33 MiB: see docs/reference/performance.md. The rest is
  # room for a real driver's library and its calls, and for MPS's control tool, none of which is measured.
  resources:
    requests: { cpu: 50m, memory: 64Mi }
    limits: { cpu: 500m, memory: 256Mi }
  # The chart adds conditions to this and to nodeSelector, so that the exporter leaves a node when the GPU Operator asks.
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
  # To serve TLS, name a Secret with tls.crt, tls.key and ca.crt for the name gpuledger.NAMESPACE.svc.
  tlsSecret: ""
  # For signing in with OpenID Connect, name a Secret with the key client-secret. It is mounted in /etc/gpuledger-oidc,
  # so the [oidc] table of `config` needs client_secret_file = "/etc/gpuledger-oidc/client-secret".
  oidcSecret: ""
  # Name a Secret that has the password of [mail]. Each of its keys becomes a file in /etc/gpuledger-mail.
  mailSecret: ""
  # The volume is kept when the release is removed. An empty className means the cluster's default class.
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
  # Use these to provide a receiver's secret_env or secret_file, for example.
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# Tenants' pods reach the progress socket and the launcher through a PersistentVolumeClaim on a folder of their node.
tenants:
  # Each of these namespaces gets the PersistentVolumeClaim gpuledger-node.
  namespaces: []
  # List as NAMESPACE/NAME the PersistentVolumeClaims that something else makes, such as a virtual cluster. NAME must
  # begin with gpuledger-node.
  claims: []
  # This folder must be on a file system that lets programs run.
  hostPath: /var/lib/gpuledger-node

shim:
  # Set this to load the CUDA shim into the GPU containers of those tenants.namespaces that have the label
  # gpuledger/shim=enabled. A pod opts out with the label gpuledger/shim=disabled. The shim has not run on a real GPU.
  enabled: false

prometheus:
  # Only pods in this namespace can connect to the exporters.
  namespace: monitoring
  # Set this to true to create the ServiceMonitors and the PrometheusRule. With auto, they are created if the Prometheus
  # Operator is installed.
  operator: auto
  # Give the labels by which your Prometheus selects those objects, such as release: kube-prometheus-stack.
  labels: {}
  interval: 15s

networkPolicy:
  enabled: true
  # These further NetworkPolicy peers may also connect to the exporters.
  extraPeers: []
