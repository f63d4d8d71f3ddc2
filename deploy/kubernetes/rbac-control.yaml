# Lets gpuledger-exporter restart the pods of restartable tenants. Apply it after rbac.yaml.
#
# The role is bound in each namespace of such a tenant, here `batch`, so that no other pod can be evicted.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-evict
rules:
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuledger-evict
  namespace: batch
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpuledger-evict
subjects:
  - kind: ServiceAccount
    name: gpuledger-exporter
    namespace: gpuledger
