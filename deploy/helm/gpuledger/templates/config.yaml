{{- $rosterFile := include "gpuledger.rosterFile" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpuledger.metadata" (list . "gpuledger" "config") | nindent 2 }}
{{- if $rosterFile }}
  annotations:
    checksum/stored-roster: {{ include "gpuledger.storedRosterDigest" . | quote }}
binaryData:
  {{ quote $rosterFile }}: {{ include "gpuledger.roster" . | quote }}
{{- end }}
data:
  config.toml: {{ toJson .Values.config }}
  {{- if .Values.aggregator.tlsSecret }}
  aggregator-web.yaml: {{ include "gpuledger.tls" . | toJson }}
  {{- end }}
