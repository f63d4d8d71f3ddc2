{{/* Renders the labels that select a component's pods. Its argument is the component's name. */}}
{{- define "gpuledger.selector" -}}
app.kubernetes.io/name: gpuledger
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Renders an object's labels. Its argument is a list with the root first and the component's name last. */}}
{{- define "gpuledger.labels" -}}
{{- $root := first . -}}
{{ include "gpuledger.selector" (last .) }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* Renders an object's metadata. Its argument is a list of the root, the object's name and the component's name. */}}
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

{{/* Renders a container's security context. Its argument is the list of capabilities to keep. */}}
{{- define "gpuledger.securityContext" -}}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
    {{- with . }}
    add: {{ toJson . }}
    {{- end }}
{{- end }}

{{/*
Renders the start of a pod's template, up to the first keys of its spec. Its argument is a list of the root, a placement,
and the component's name. The placement may have more `labels`, and an `affinity` and a `nodeSelector` that replace the
component's.
*/}}
{{- define "gpuledger.pod" -}}
{{- $root := first . }}
{{- $component := get $root.Values (last .) }}
{{- $placement := index . 1 -}}
metadata:
  labels:
    {{- include "gpuledger.labels" . | nindent 4 }}
    {{- with $placement.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  annotations:
    checksum/config: {{ list $root.Values.config $component.tlsSecret | toJson | sha256sum | quote }}
    {{- if $root.Values.roster }}
    checksum/roster: {{ include "gpuledger.roster" $root | sha256sum | quote }}
    {{- end }}
    {{- with $component.podAnnotations }}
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
  {{- range $key := list "affinity" "nodeSelector" "tolerations" "priorityClassName" "runtimeClassName" }}
  {{- with get $placement $key | default (get $component $key) }}
  {{- dict $key . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
{{- end }}

{{/* Renders the part of a web config that uses a mounted tlsSecret. */}}
{{- define "gpuledger.tls" -}}
tls_server_config:
  cert_file: /etc/gpuledger-tls/tls.crt
  key_file: /etc/gpuledger-tls/tls.key
{{- end }}

{{/* Renders the URL that nodes deliver to, or nothing if they do not deliver. */}}
{{- define "gpuledger.aggregatorUrl" -}}
{{- $hasToken := or .Values.exporter.tokenHostPath .Values.existingSecret }}
{{- if and .Values.exporter.aggregatorUrl (or .Values.aggregator.enabled (not $hasToken)) }}
{{- fail "exporter.aggregatorUrl needs aggregator.enabled=false, and that aggregator's tokens in exporter.tokenHostPath or in an existingSecret" }}
{{- else if and .Values.exporter.tokenHostPath (not .Values.exporter.aggregatorUrl) }}
{{- fail "exporter.tokenHostPath is for the aggregator at exporter.aggregatorUrl; the chart's own aggregator accepts each pod's service account token" }}
{{- else if .Values.aggregator.enabled -}}
http{{ if .Values.aggregator.tlsSecret }}s{{ end }}://gpuledger.{{ .Release.Namespace }}.svc:9410
{{- else }}
{{- .Values.exporter.aggregatorUrl }}
{{- end }}
{{- end }}

{{/* Renders "yes" if the Prometheus Operator's objects are wanted, and otherwise nothing. */}}
{{- define "gpuledger.hasOperator" -}}
{{- $wanted := toString .Values.prometheus.operator }}
{{- if or (eq $wanted "true") (and (eq $wanted "auto") (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1")) -}}
yes
{{- end }}
{{- end }}

{{/* Renders "yes" if the pods must fit OpenShift's security context constraints, and otherwise nothing. */}}
{{- define "gpuledger.isOpenShift" -}}
{{- $wanted := toString .Values.openshift }}
{{- if or (eq $wanted "true") (and (ne $wanted "false") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) -}}
yes
{{- end }}
{{- end }}
