{{/*
Renders the exporter's two DaemonSets by name, each with the nodes that it runs on. No node is in both.

A process that has NVML open keeps the GPU Operator from upgrading the driver or changing MIG's mode. The Operator first
changes its nvidia.com/gpu.deploy.* labels, so that the pods which depend on them leave. From 26.7 it has a label for
third-party pods, and waits for the pods that have it in their nodeSelector. A nodeSelector cannot be limited to the
nodes that have that label, so all other nodes get a second DaemonSet, which follows the labels of the Operator's pods.
*/}}
{{- define "gpuledger.placements" -}}
{{- $exporter := .Values.exporter }}
{{- $client := "nvidia.com/gpu.deploy.client" }}

{{- $paused := list "paused-for-driver-upgrade" "paused-for-mig-change" "paused-for-mig-change_paused-for-driver-upgrade" }}
{{- $paused = append $paused "paused-for-vgpu-change" }}
{{- $conditions := list (dict "key" $client "operator" "DoesNotExist") }}
{{- /* Several labels are checked, since any one may be switched off, and passthrough and DRA nodes have their own. */}}
{{- range list "dcgm-exporter" "gpu-feature-discovery" "operator-validator" "sandbox-validator" "dra-validator" }}
{{- $conditions = append $conditions (dict "key" (print "nvidia.com/gpu.deploy." .) "operator" "NotIn" "values" $paused) }}
{{- end }}

{{- $affinity := $exporter.affinity | default dict | deepCopy }}
{{- $nodeAffinity := $affinity.nodeAffinity | default dict }}
{{- $terms := ($nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution).nodeSelectorTerms | default (list dict) }}
{{- range $terms }}
{{- $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $conditions) }}
{{- end }}
{{- $_ := set $nodeAffinity "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) -}}

gpuledger-exporter:
  affinity: {{ set $affinity "nodeAffinity" $nodeAffinity | toJson }}
gpuledger-exporter-operator:
  labels: { gpuledger/placement: operator }
  nodeSelector: {{ merge (dict $client "true") ($exporter.nodeSelector | default dict) | toJson }}
{{- end }}
