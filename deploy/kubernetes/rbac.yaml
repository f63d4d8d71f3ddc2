# These are the fewest rights that gpuledger-exporter needs. Each rule after the first can be left out where its comment
# does not apply.
apiVersion: v1
kind: Namespace
metadata:
  name: gpuledger
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuledger-exporter
  namespace: gpuledger
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-exporter
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # This is needed if tenant rules or metadata.namespace_labels use the labels of namespaces.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # These two are needed on nodes whose pods have DRA claims, since any claim may be for a GPU.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  # This is needed for the queues of KAI Scheduler and Run:ai.
  - apiGroups: [scheduling.run.ai]
    resources: [podgroups]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuledger-exporter
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpuledger-exporter
subjects:
  - kind: ServiceAccount
    name: gpuledger-exporter
    namespace: gpuledger
