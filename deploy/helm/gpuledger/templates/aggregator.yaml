{{- if .Values.aggregator.enabled }}
{{- $aggregator := .Values.aggregator }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "gpuledger.metadata" (list . "gpuledger" "aggregator") | nindent 2 }}
spec:
  # The ledger has one writer. Nodes spool while it is down.
  replicas: 1
  serviceName: gpuledger
  # With OrderedReady, a pod that cannot start on a bad configuration would not be replaced once that is fixed.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "gpuledger.selector" "aggregator" | nindent 6 }}
  template:
    {{- include "gpuledger.pod" (list . dict "aggregator") | nindent 4 }}
      serviceAccountName: gpuledger
      automountServiceAccountToken: {{ .Values.exporter.enabled }}
      securityContext:
        runAsNonRoot: true
        {{- /* OpenShift assigns these ids from the project's range, and refuses others. */}}
        {{- if not (include "gpuledger.isOpenShift" .) }}
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        {{- end }}
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: tokens
          {{- include "gpuledger.image" . | nindent 10 }}
          command: [/usr/local/lib/gpuledger/set-tokens, /etc/gpuledger-secret/viewer-token]
          {{- include "gpuledger.securityContext" list | nindent 10 }}
          resources: {{ toJson $aggregator.resources }}
          volumeMounts:
            - { name: secret, mountPath: /etc/gpuledger-secret, readOnly: true }
            - { name: ledger, mountPath: /var/lib/gpuledger }
      containers:
        - name: aggregator
          {{- include "gpuledger.image" . | nindent 10 }}
          command: [gpuledger]
          args:
            - serve
            - --listen=:9410
            {{- if .Values.exporter.enabled }}
            - --node-service-account={{ .Release.Namespace }}/gpuledger-exporter
            {{- end }}
            {{- if $aggregator.tlsSecret }}
            - --web-config-file=/etc/gpuledger/aggregator-web.yaml
            {{- end }}
            {{- range $aggregator.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with $aggregator.extraEnv }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - { name: http, containerPort: 9410 }
          readinessProbe:
            httpGet: { path: /health, port: http, scheme: HTTP{{ if $aggregator.tlsSecret }}S{{ end }} }
            timeoutSeconds: 5
          {{- include "gpuledger.securityContext" list | nindent 10 }}
          resources: {{ toJson $aggregator.resources }}
          volumeMounts:
            - { name: config, mountPath: /etc/gpuledger, readOnly: true }
            - { name: ledger, mountPath: /var/lib/gpuledger }
            - { name: tmp, mountPath: /tmp }
            {{- if $aggregator.tlsSecret }}
            - { name: tls, mountPath: /etc/gpuledger-tls, readOnly: true }
            {{- end }}
            {{- if $aggregator.oidcSecret }}
            - { name: oidc, mountPath: /etc/gpuledger-oidc, readOnly: true }
            {{- end }}
            {{- if $aggregator.mailSecret }}
            - { name: mail, mountPath: /etc/gpuledger-mail, readOnly: true }
            {{- end }}
            {{- range $aggregator.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap: { name: gpuledger }
        - name: secret
          secret:
            secretName: {{ include "gpuledger.secret" . | quote }}
            defaultMode: 0440
            items:
              - { key: viewer-token, path: viewer-token }
        - name: tmp
          emptyDir: {}
        {{- with $aggregator.tlsSecret }}
        - name: tls
          secret: { secretName: {{ quote . }}, defaultMode: 0440 }
        {{- end }}
        {{- /* These two are optional, so that a missing Secret does not stop the delivery of usage. */}}
        {{- with $aggregator.oidcSecret }}
        - name: oidc
          secret: { secretName: {{ quote . }}, defaultMode: 0440, optional: true }
        {{- end }}
        {{- with $aggregator.mailSecret }}
        - name: mail
          secret: { secretName: {{ quote . }}, defaultMode: 0440, optional: true }
        {{- end }}
        {{- range $aggregator.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: { name: ledger }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: {{ quote $aggregator.storage.size }} }
        {{- with $aggregator.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gpuledger.metadata" (list . "gpuledger" "aggregator") | nindent 2 }}
spec:
  type: {{ $aggregator.serviceType }}
  selector:
    {{- include "gpuledger.selector" "aggregator" | nindent 4 }}
  ports:
    - { name: http, port: 9410, targetPort: http }
{{- end }}
