{{- if .Values.exporter.enabled }}
{{- $exporter := .Values.exporter }}
{{- $url := include "gpuledger.aggregatorUrl" . }}
{{- $caSecret := $exporter.aggregatorCaSecret | default (ternary .Values.aggregator.tlsSecret "" .Values.aggregator.enabled) }}
{{- $capabilities := ternary (list "DAC_OVERRIDE" "SYS_PTRACE") list $exporter.mps }}
{{- if .Values.shim.enabled }}
{{- $capabilities = append $capabilities "SYS_PTRACE" | uniq }}
{{- end }}
{{- $mpsPaths := ternary $exporter.mpsHostPaths list $exporter.mps }}
{{- $libraryFolders := list }}
{{- $programFolders := list }}
{{- range $root := $exporter.driverRoots }}
{{- range list "usr/lib64" "usr/lib/x86_64-linux-gnu" "usr/lib/aarch64-linux-gnu" "usr/lib/x86_64-linux-gnu/nvidia/current" "usr/lib" "lib64" }}
{{- $libraryFolders = append $libraryFolders (printf "/driver/%s/%s" $root . | clean) }}
{{- end }}
{{- range list "usr/bin" "bin" }}
{{- $programFolders = append $programFolders (printf "/host/%s/%s" $root . | clean) }}
{{- end }}
{{- end }}
{{- range $name, $placement := include "gpuledger.placements" . | fromYaml }}
{{- with $ }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpuledger.metadata" (list . $name "exporter") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpuledger.selector" "exporter" | nindent 6 }}
      {{- with $placement.labels }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
  # An update starts no extra pod, since only one exporter can use a node's spool at a time.
  updateStrategy:
    rollingUpdate: { maxUnavailable: 10%, maxSurge: 0 }
  template:
    {{- include "gpuledger.pod" (list . $placement "exporter") | nindent 4 }}
      serviceAccountName: gpuledger-exporter
      # The driver hides the processes of other PID namespaces.
      hostPID: true
      securityContext:
        # The kubelet's socket and the node's folders belong to root.
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: { type: RuntimeDefault }
        {{- if include "gpuledger.isOpenShift" . }}
        # SELinux keeps an ordinary container from the node's folders.
        seLinuxOptions: { type: spc_t }
        {{- end }}
        {{- if or $exporter.mps .Values.shim.enabled }}
        # The runtime's profile lets a process read the environment and the libraries only of those that have the same profile.
        appArmorProfile: { type: Unconfined }
        {{- end }}
      initContainers:
        - name: share-launcher
          {{- include "gpuledger.image" . | nindent 10 }}
          command: [/usr/local/lib/gpuledger/share-launcher]
          {{- include "gpuledger.securityContext" list | nindent 10 }}
          resources: {{ toJson $exporter.resources }}
          volumeMounts:
            - { name: tenants, mountPath: /run/gpuledger }
      containers:
        - name: exporter
          {{- include "gpuledger.image" . | nindent 10 }}
          command: [{{ if $exporter.driverRoots }}/usr/local/lib/gpuledger/with-driver, {{ end }}gpuledger-exporter]
          args:
            - --address=:9400
            - --web-config-file=/etc/gpuledger-secret/exporter-web.yaml
            {{- if $url }}
            - {{ print "--aggregator=" $url | quote }}
            - --token-file=/etc/gpuledger-token/token
            {{- end }}
            {{- if $caSecret }}
            - --aggregator-ca-file=/etc/gpuledger-ca/ca.crt
            {{- end }}
            {{- range $exporter.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            {{- if $exporter.driverRoots }}
            # Where NVIDIA's runtime is the default, this tells it to leave the container alone.
            - { name: NVIDIA_VISIBLE_DEVICES, value: void }
            - { name: LD_LIBRARY_PATH, value: {{ join ":" $libraryFolders | quote }} }
            # The exporter finds MPS's control tool on this path. The image's own programs come first.
            - { name: PATH, value: {{ join ":" (prepend $programFolders "/usr/local/bin:/usr/bin") | quote }} }
            {{- else }}
            # The container sees every GPU, without being granted any.
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: "utility{{ if $exporter.mps }},compute{{ end }}" }
            {{- if $exporter.mig }}
            - { name: NVIDIA_MIG_MONITOR_DEVICES, value: all }
            {{- end }}
            {{- end }}
            {{- range $exporter.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: http, containerPort: 9400 }
          # The probe only connects, since /health needs the password. There is no liveness probe, since a restart does
          # not fix a GPU.
          readinessProbe:
            tcpSocket: { port: http }
          {{- if or $exporter.driverRoots $exporter.mig }}
          securityContext: { privileged: true, readOnlyRootFilesystem: true }
          {{- else }}
          {{- include "gpuledger.securityContext" $capabilities | nindent 10 }}
          {{- end }}
          resources: {{ toJson $exporter.resources }}
          volumeMounts:
            - { name: config, mountPath: /etc/gpuledger, readOnly: true }
            - { name: secret, mountPath: /etc/gpuledger-secret, readOnly: true }
            - { name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true }
            - { name: pod-logs, mountPath: /var/log/pods, readOnly: true }
            - { name: state, mountPath: /var/lib/gpuledger-exporter }
            # Tenants get both sockets in one folder, and see nothing else of the state folder.
            - { name: tenants, mountPath: /run/gpuledger }
            - { name: launch, mountPath: /var/lib/gpuledger-exporter/launch }
            {{- if $exporter.driverRoots }}
            # The Operator mounts its driver later, and unmounts it for an upgrade.
            - { name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer }
            - { name: driver-links, mountPath: /driver }
            {{- end }}
            {{- if $url }}
            - { name: token, mountPath: /etc/gpuledger-token, readOnly: true }
            {{- end }}
            {{- if $exporter.tlsSecret }}
            - { name: tls, mountPath: /etc/gpuledger-tls, readOnly: true }
            {{- end }}
            {{- if $caSecret }}
            - { name: ca, mountPath: /etc/gpuledger-ca, readOnly: true }
            {{- end }}
            {{- range $index, $path := $mpsPaths }}
            - { name: mps-{{ $index }}, mountPath: {{ quote $path }}, mountPropagation: HostToContainer }
            {{- end }}
            {{- range $exporter.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap: { name: gpuledger }
        - name: secret
          secret:
            secretName: {{ include "gpuledger.secret" . | quote }}
            defaultMode: 0400
            items:
              - { key: exporter-web.yaml, path: exporter-web.yaml }
        {{- if $url }}
        - name: token
          {{- if .Values.aggregator.enabled }}
          # This token names the pod's node, and the API server does not accept it. The kubelet renews it.
          projected:
            defaultMode: 0400
            sources:
              - serviceAccountToken: { audience: gpuledger, expirationSeconds: 3600, path: token }
          {{- else if $exporter.tokenHostPath }}
          # With no token yet, a node still meters, and keeps its batches.
          hostPath: { path: {{ quote $exporter.tokenHostPath }}, type: DirectoryOrCreate }
          {{- else }}
          secret:
            secretName: {{ quote .Values.existingSecret }}
            defaultMode: 0400
            items: [{ key: node-token, path: token }]
          {{- end }}
        {{- end }}
        {{- if $exporter.driverRoots }}
        - name: host
          hostPath: { path: /, type: Directory }
        - name: driver-links
          emptyDir: {}
        {{- end }}
        - name: pod-resources
          hostPath: { path: {{ print $exporter.kubeletDir "/pod-resources" | quote }}, type: Directory }
        - name: pod-logs
          hostPath: { path: /var/log/pods, type: Directory }
        - name: state
          hostPath: { path: {{ quote $exporter.stateDir }}, type: DirectoryOrCreate }
        - name: tenants
          hostPath: { path: {{ quote .Values.tenants.hostPath }}, type: DirectoryOrCreate }
        - name: launch
          hostPath: { path: {{ print .Values.tenants.hostPath "/launch" | quote }}, type: DirectoryOrCreate }
        {{- with $exporter.tlsSecret }}
        - name: tls
          secret: { secretName: {{ quote . }}, defaultMode: 0400 }
        {{- end }}
        {{- with $caSecret }}
        - name: ca
          secret:
            secretName: {{ quote . }}
            items: [{ key: ca.crt, path: ca.crt }]
        {{- end }}
        {{- range $index, $path := $mpsPaths }}
        - name: mps-{{ $index }}
          hostPath: { path: {{ quote $path }}, type: DirectoryOrCreate }
        {{- end }}
        {{- range $exporter.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gpuledger.metadata" (list . "gpuledger-exporter" "exporter") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "gpuledger.selector" "exporter" | nindent 4 }}
  ports:
    - { name: http, port: 9400, targetPort: http }
{{- end }}
