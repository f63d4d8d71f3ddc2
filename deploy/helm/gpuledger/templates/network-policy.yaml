{{- if and .Values.exporter.enabled .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "gpuledger.metadata" (list . "gpuledger-exporter" "exporter") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "gpuledger.selector" "exporter" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: http }]
      from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: {{ quote .Values.prometheus.namespace }} }
        {{- range .Values.networkPolicy.extraPeers }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
