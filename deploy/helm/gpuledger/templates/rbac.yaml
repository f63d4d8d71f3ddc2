{{- define "gpuledger.binding" -}}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ last . }} }
subjects:
  - { kind: ServiceAccount, name: gpuledger-exporter, namespace: {{ (first .).Release.Namespace | quote }} }
{{- end }}
{{- if .Values.exporter.enabled }}
{{- $labels := include "gpuledger.labels" (list . "exporter") | nindent 4 }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpuledger.metadata" (list . "gpuledger-exporter" "exporter") | nindent 2 }}
---
# deploy/kubernetes/rbac.yaml says what each rule is for.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-exporter
  labels: {{- $labels }}
rules:
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
  - { apiGroups: [""], resources: [namespaces], verbs: [list, watch] }
  - { apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch] }
  - { apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get] }
  - { apiGroups: [scheduling.run.ai], resources: [podgroups], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuledger-exporter
  labels: {{- $labels }}
{{ include "gpuledger.binding" (list . "gpuledger-exporter") }}
{{- if .Values.exporter.restartNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-evict
  labels: {{- $labels }}
rules:
  - { apiGroups: [""], resources: [pods/eviction], verbs: [create] }
{{- end }}
{{- range .Values.exporter.restartNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuledger-evict
  namespace: {{ quote . }}
  labels: {{- $labels }}
{{ include "gpuledger.binding" (list $ "gpuledger-evict") }}
{{- end }}
{{- end }}
