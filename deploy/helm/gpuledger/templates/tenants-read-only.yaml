{{- /*
An access mode restrains no pod. One that could write to the node's folder could replace its neighbours' launcher.
Both objects are kept when the claims or the release go, since a volume stays for as long as a claim is bound to it.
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
        !has(object.spec.volumes) || object.spec.volumes.all(own,
          !has(own.persistentVolumeClaim) || !own.persistentVolumeClaim.claimName.startsWith('gpuledger-node')
          || (has(own.persistentVolumeClaim.readOnly) && own.persistentVolumeClaim.readOnly))
      message: "the claim gpuledger-node takes readOnly: true in its persistentVolumeClaim"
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
