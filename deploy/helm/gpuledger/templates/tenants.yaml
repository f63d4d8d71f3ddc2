{{- /*
Pod Security forbids a hostPath in a pod, but allows a PersistentVolumeClaim. These volumes have no node affinity, so
each pod gets the folder of the node that it runs on.
*/}}
{{- $labels := include "gpuledger.labels" (list . "tenants") | nindent 4 }}
{{- $claims := .Values.tenants.claims }}
{{- range .Values.tenants.namespaces }}
{{- $claims = append $claims (print . "/gpuledger-node") }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gpuledger-node
  namespace: {{ quote . }}
  labels: {{- $labels }}
spec:
  accessModes: [ReadOnlyMany]
  storageClassName: ""
  volumeName: gpuledger-node.{{ . }}
  resources:
    requests: { storage: 1Mi }
{{- end }}
{{- range uniq $claims }}
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: {{ base . }}.{{ dir . }}
  labels: {{- $labels }}
spec:
  accessModes: [ReadOnlyMany]
  capacity: { storage: 1Mi }
  storageClassName: ""
  persistentVolumeReclaimPolicy: Retain
  claimRef: { namespace: {{ dir . | quote }}, name: {{ base . }} }
  hostPath: { path: {{ quote $.Values.tenants.hostPath }}, type: DirectoryOrCreate }
{{- end }}
