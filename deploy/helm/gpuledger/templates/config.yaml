apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpuledger.metadata" (list . "gpuledger" "config") | nindent 2 }}
data:
  config.toml: {{ toJson .Values.config }}
  {{- if .Values.aggregator.tlsSecret }}
  aggregator-web.yaml: {{ include "gpuledger.tls" . | toJson }}
  {{- end }}
