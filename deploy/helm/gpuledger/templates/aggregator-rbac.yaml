{{- if .Values.aggregator.enabled }}
{{- $labels := include "gpuledger.labels" (list . "aggregator") | nindent 4 }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpuledger.metadata" (list . "gpuledger" "aggregator") | nindent 2 }}
{{- if .Values.exporter.enabled }}
---
# The aggregator asks the API server which node an exporter's token belongs to.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger
  labels: {{- $labels }}
rules:
  - { apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuledger
  labels: {{- $labels }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuledger }
subjects:
  - { kind: ServiceAccount, name: gpuledger, namespace: {{ quote .Release.Namespace }} }
{{- end }}
{{- end }}
