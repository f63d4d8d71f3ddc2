# Values for OpenShift with the GPU Operator and monitoring for user-defined projects.

# The exporter may use the constraint `privileged`, and the aggregator gets its user from the project's range. Helm
# detects OpenShift by itself, except in `helm template`.
openshift: true

prometheus:
  namespace: openshift-user-workload-monitoring
