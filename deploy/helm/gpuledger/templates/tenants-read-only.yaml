{{- /*
An access mode does not stop a pod from writing, and a pod that could write to the node's folder could replace its
neighbours' launcher. Both objects are kept when the PersistentVolumeClaims or the release are removed, since a volume
stays for as long as a PersistentVolumeClaim is bound to it.
*/}}
{{- if or .Values.tenants.namespaces .Values.tenants.claims }}
{{- $labels := include "gpuledger.labels" (list . "tenants") | nindent 4 }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuledger-node-read-only
  labels: {{- $labels }}
  annotations: { helm.sh/resource-policy: keep }
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE] }
  validations:
    - expression: >-
        !has(object.spec.volumes) || object.spec.volumes.all(volume,
          !has(volume.persistentVolumeClaim) || !volume.persistentVolumeClaim.claimName.startsWith('gpuledger-node')
          || (has(volume.persistentVolumeClaim.readOnly) && volume.persistentVolumeClaim.readOnly))
      message: "the PersistentVolumeClaim gpuledger-node needs readOnly: true in the pod's persistentVolumeClaim"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuledger-node-read-only
  labels: {{- $labels }}
  annotations: { helm.sh/resource-policy: keep }
spec:
  policyName: gpuledger-node-read-only
  validationActions: [Deny]
{{- end }}
