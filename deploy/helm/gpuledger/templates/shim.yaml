{{- /*
These two policies load the CUDA shim into tenants' pods. A policy sees neither an image's command nor its environment,
so a container only gets the node's folder and LD_AUDIT, and shim/bootstrap does the rest inside it.

An LD_AUDIT that names a missing file makes some programs fail, and a new pod has no node yet. So the first policy takes
the variable's value from an annotation, and the second sets that annotation when the pod is bound to a node that has
the file. On any other node the variable is empty, and does nothing.
*/}}
{{- if .Values.shim.enabled }}
{{- if not (and .Values.exporter.enabled .Values.tenants.namespaces) }}
{{- fail "shim.enabled needs exporter.enabled, and the namespaces that may opt in listed in tenants.namespaces" }}
{{- else if include "gpuledger.isOpenShift" . }}
{{- fail "shim.enabled is not for OpenShift, where SELinux keeps tenants' pods from the node's folder" }}
{{- end }}
{{- $apiVersion := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
{{- if $.Capabilities.APIVersions.Has (print . "/MutatingAdmissionPolicy") }}
{{- $apiVersion = . }}
{{- end }}
{{- end }}
{{- if not $apiVersion }}
{{- fail "shim.enabled needs an API server with MutatingAdmissionPolicy; see docs/reference/helm-chart.md#the-shim" }}
{{- end }}
{{- $labels := include "gpuledger.labels" (list . "shim") | nindent 4 }}
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  name: gpuledger-shim-pods
  labels: {{- $labels }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  paramKind: { apiVersion: v1, kind: PersistentVolumeClaim }
  matchConstraints:
    namespaceSelector:
      matchLabels: { gpuledger/shim: enabled }
    objectSelector:
      matchExpressions: [{ key: gpuledger/shim, operator: NotIn, values: [disabled] }]
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE] }
  matchConditions:
    # A pod would wait for ever for a claim that is not bound.
    - name: the-claim-is-usable
      expression: params.status.phase == 'Bound' && !has(params.metadata.deletionTimestamp)
    # A pod that names its node is never bound. That includes a static pod's mirror, which may have no claim.
    - name: the-pod-will-be-scheduled
      expression: object.spec.?nodeName.orValue('') == ''
    # A pod with a user namespace fails if the node's file system cannot map the folder's owners.
    - name: the-pod-has-the-hosts-users
      expression: object.spec.?hostUsers.orValue(true) == true
  variables:
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: volumes
      expression: object.spec.?volumes.orValue([])
    # A second volume of the same claim can keep a pod from starting, so the pod's own is used if it has one.
    - name: claims
      expression: >-
        variables.volumes.filter(volume, volume.?persistentVolumeClaim.claimName.orValue('') == 'gpuledger-node')
    - name: volume
      expression: "size(variables.claims) > 0 ? variables.claims[0].name : 'gpuledger-shim'"
    - name: isNameTaken
      expression: size(variables.claims) == 0 && variables.volumes.exists(volume, volume.name == variables.volume)
    # Under KAI Scheduler and Run:ai, an annotation asks for part of a GPU.
    - name: fractionHolder
      expression: >-
        'gpu-fraction' in variables.annotations || 'gpu-memory' in variables.annotations
          ? variables.annotations[?'gpu-fraction-container-name'].orValue(object.spec.containers[0].name) : ''
    - name: withGpu
      expression: >-
        object.spec.containers.filter(container,
          container.name == variables.fractionHolder || size(container.?resources.claims.orValue([])) > 0
          || container.?resources.limits.orValue({}).exists(name,
            (name.startsWith('nvidia.com/') || name.startsWith('volcano.sh/vgpu'))
            && string(dyn(container.resources.limits[name])) != '0'))
    # The only mounts that may touch /run/gpuledger are the node's folder itself, and a writable emptyDir above it.
    - name: chosen
      expression: >-
        variables.withGpu.filter(container, !variables.isNameTaken
          && !container.?env.orValue([]).exists(variable, variable.name == 'LD_AUDIT')
          && container.?volumeMounts.orValue([]).all(mount,
            !mount.mountPath.matches('^/*((var/+)?run(/+gpuledger(/.*)?)?/*)?$')
            || (mount.mountPath == '/run/gpuledger' && mount.name == variables.volume
              && !has(mount.subPath) && !has(mount.subPathExpr))
            || (mount.mountPath in ['/run', '/var/run'] && !mount.?readOnly.orValue(false)
              && variables.volumes.exists(volume, volume.name == mount.name && has(volume.emptyDir))))
        ).map(container, container.name)
    - name: newVariable
      expression: >-
        {'name': dyn('LD_AUDIT'),
         'valueFrom': dyn({'fieldRef': {'fieldPath': "metadata.annotations['gpuledger/shim-bootstrap']"}})}
    - name: newMount
      expression: "{'name': dyn(variables.volume), 'mountPath': dyn('/run/gpuledger'), 'readOnly': dyn(true)}"
    - name: newVolume
      expression: >-
        {'name': dyn(variables.volume),
         'persistentVolumeClaim': dyn({'claimName': dyn('gpuledger-node'), 'readOnly': dyn(true)})}
  mutations:
    # The last patch is for a copy of a running pod, whose annotation is true only of the original's node.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.containers.transformList(index, container, container.name in variables.chosen,
            has(container.env)
              ? JSONPatch{op: 'add', path: '/spec/containers/%d/env/-'.format([index]), value: variables.newVariable}
              : JSONPatch{op: 'add', path: '/spec/containers/%d/env'.format([index]), value: [variables.newVariable]})
          + object.spec.containers.transformList(index, container, container.name in variables.chosen
              && !container.?volumeMounts.orValue([]).exists(mount, mount.mountPath == '/run/gpuledger'),
            has(container.volumeMounts)
              ? JSONPatch{op: 'add', path: '/spec/containers/%d/volumeMounts/-'.format([index]),
                          value: variables.newMount}
              : JSONPatch{op: 'add', path: '/spec/containers/%d/volumeMounts'.format([index]),
                          value: [variables.newMount]})
          + (size(variables.chosen) == 0 || size(variables.claims) > 0 ? [] : [
            has(object.spec.volumes)
              ? JSONPatch{op: 'add', path: '/spec/volumes/-', value: variables.newVolume}
              : JSONPatch{op: 'add', path: '/spec/volumes', value: [variables.newVolume]}])
          + ('gpuledger/shim-bootstrap' in variables.annotations
            ? [JSONPatch{op: 'remove', path: '/metadata/annotations/gpuledger~1shim-bootstrap'}] : [])
---
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: gpuledger-shim-pods
  labels: {{- $labels }}
spec:
  policyName: gpuledger-shim-pods
  # With no namespace, this is the claim in the pod's.
  paramRef: { name: gpuledger-node, parameterNotFoundAction: Allow }
---
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  name: gpuledger-shim-nodes
  labels: {{- $labels }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  paramKind: { apiVersion: v1, kind: Pod }
  matchConstraints:
    namespaceSelector:
      matchLabels: { gpuledger/shim: enabled }
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE] }
  matchConditions:
    # deploy/image/share-launcher leaves this message once it has run the files from the node's folder.
    - name: an-exporter-has-shared-the-shim-on-the-node
      expression: >-
        params.spec.?nodeName.orValue('') == object.target.name
        && params.status.?initContainerStatuses.orValue([]).exists(status,
          status.?state.terminated.message.orValue('') == 'the shim is shared')
  mutations:
    # The API server copies a binding's annotations to its pod.
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{metadata: Object.metadata{
            annotations: {'gpuledger/shim-bootstrap': '/run/gpuledger/shim-bootstrap.so'}}}
---
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: gpuledger-shim-nodes
  labels: {{- $labels }}
spec:
  policyName: gpuledger-shim-nodes
  paramRef:
    namespace: {{ .Release.Namespace | quote }}
    selector:
      matchLabels:
        {{- include "gpuledger.selector" "exporter" | nindent 8 }}
    parameterNotFoundAction: Allow
{{- end }}
