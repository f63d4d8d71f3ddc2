{{/* Takes the component's name. */}}
{{- define "gpuledger.selector" -}}
app.kubernetes.io/name: gpuledger
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes a list of the root and the component's name. */}}
{{- define "gpuledger.labels" -}}
{{- $root := first . -}}
{{ include "gpuledger.selector" (last .) }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* Takes a list of the root, the object's name and the component's. */}}
{{- define "gpuledger.metadata" -}}
name: {{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "gpuledger.labels" . | nindent 2 }}
{{- end }}

{{- define "gpuledger.secret" -}}
{{ .Values.existingSecret | default "gpuledger" }}
{{- end }}

{{- define "gpuledger.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Takes the list of capabilities to keep. */}}
{{- define "gpuledger.securityContext" -}}
securityContext:
  readOnlyRootFilesystem: true
  # Kubernetes refuses false beside SYS_ADMIN.
  allowPrivilegeEscalation: {{ has "SYS_ADMIN" . }}
  capabilities:
    drop: [ALL]
    {{- with . }}
    add: {{ toJson . }}
    {{- end }}
{{- end }}

{{/* The start of a pod's template, into its spec. Takes a list of the root and the component's name. */}}
{{- define "gpuledger.pod" -}}
{{- $root := first . }}
{{- $own := get $root.Values (last .) -}}
metadata:
  labels:
    {{- include "gpuledger.labels" . | nindent 4 }}
  annotations:
    checksum/config: {{ list $root.Values.config $own.tlsSecret | toJson | sha256sum | quote }}
    {{- with $own.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # The Service would otherwise set GPULEDGER_* variables.
  enableServiceLinks: false
  {{- with $root.Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- range $key, $value := pick $own "affinity" "nodeSelector" "tolerations" "priorityClassName" "runtimeClassName" }}
  {{- if $value }}
  {{- dict $key $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
{{- end }}

{{/* The part of a web config for a mounted tlsSecret. */}}
{{- define "gpuledger.tls" -}}
tls_server_config:
  cert_file: /etc/gpuledger-tls/tls.crt
  key_file: /etc/gpuledger-tls/tls.key
{{- end }}

{{/* Where nodes deliver to, if anywhere. */}}
{{- define "gpuledger.aggregatorUrl" -}}
{{- if and .Values.exporter.aggregatorUrl (or .Values.aggregator.enabled (not .Values.existingSecret)) }}
{{- fail "exporter.aggregatorUrl takes aggregator.enabled=false, and an existingSecret with that aggregator's node token" }}
{{- else if .Values.aggregator.enabled -}}
http{{ if .Values.aggregator.tlsSecret }}s{{ end }}://gpuledger.{{ .Release.Namespace }}.svc:9410
{{- else }}
{{- .Values.exporter.aggregatorUrl }}
{{- end }}
{{- end }}

{{/* Not empty where the Prometheus Operator's objects are wanted. */}}
{{- define "gpuledger.hasOperator" -}}
{{- $wanted := toString .Values.prometheus.operator }}
{{- if or (eq $wanted "true") (and (eq $wanted "auto") (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1")) -}}
yes
{{- end }}
{{- end }}
