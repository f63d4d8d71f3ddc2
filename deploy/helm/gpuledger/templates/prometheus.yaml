{{- if include "gpuledger.hasOperator" . }}
{{- $secret := include "gpuledger.secret" . }}
{{- range $component, $service := dict "exporter" "gpuledger-exporter" "aggregator" "gpuledger" }}
{{- $settings := get $.Values $component }}
{{- if $settings.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "gpuledger.metadata" (list $ $service $component) | nindent 2 }}
    {{- with $.Values.prometheus.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "gpuledger.selector" $component | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ $.Values.prometheus.interval }}
      # The namespace, pod and container labels of a series name its workload, and must not be replaced.
      honorLabels: true
      {{- with $settings.tlsSecret }}
      scheme: https
      tlsConfig:
        serverName: {{ $service }}.{{ $.Release.Namespace }}.svc
        ca: { secret: { name: {{ quote . }}, key: ca.crt } }
      {{- end }}
      {{- if eq $component "exporter" }}
      basicAuth:
        username: { name: gpuledger-exporter-user, key: name }
        password: { name: {{ quote $secret }}, key: exporter-password }
      relabelings:
        - { action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance }
      {{- else }}
      authorization:
        credentials: { name: {{ quote $secret }}, key: viewer-token }
      {{- end }}
{{- end }}
{{- end }}
{{- if .Values.exporter.enabled }}
---
# A ServiceMonitor can read a user name only from a Secret.
apiVersion: v1
kind: Secret
metadata:
  {{- include "gpuledger.metadata" (list . "gpuledger-exporter-user" "exporter") | nindent 2 }}
data:
  name: {{ b64enc "prometheus" }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "gpuledger.metadata" (list . "gpuledger" "rules") | nindent 2 }}
    {{- with .Values.prometheus.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "rules.yaml" | required "the chart has no rules.yaml" | nindent 2 }}
{{- end }}
