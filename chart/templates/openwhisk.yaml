{{- if eq .Values.mode "openwhisk" }}
{{- $name := include "hotplate.name" . }}
{{- $own := .Values.openwhisk }}
{{- $backend := $own.backend | default "docker" }}
{{- if not (has $backend (list "docker" "kubernetes")) }}
{{- fail "`openwhisk.backend` is docker or kubernetes" }}
{{- end }}
{{- $pods := eq $backend "kubernetes" }}
{{- $image := required "set `image` to one built from hotplate's Dockerfile" .Values.image }}
{{- $claims := and $pods .Values.persistence.enabled }}
# An invoker's number is the one in its pod's name.
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "hotplate.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name | quote }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "hotplate.servers" . | nindent 6 }}
  {{- if $claims }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.persistence.size | quote }}}}
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
  template:
    metadata:
      labels: {{- include "hotplate.servers" . | nindent 8 }}
      {{- if $pods }}
      annotations:
        hotplate.dev/files: {{ include "hotplate.podTemplate" . | sha256sum }}
      {{- end }}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainTimeout 20 }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- if $pods }}
      serviceAccountName: {{ $name | quote }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity: {{ toJson .Values.affinity }}
      {{- else }}
      automountServiceAccountToken: false
      hostNetwork: {{ $own.hostNetwork }}
      dnsPolicy: {{ ternary "ClusterFirstWithHostNet" "ClusterFirst" $own.hostNetwork }}
      {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "hotplate.servers" . | fromYaml)) }}
      affinity: {{ merge (dict "podAntiAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" (list $apart))) .Values.affinity | toJson }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: server
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - openwhisk
            - --id=$(ORDINAL)
            - --port={{ include "hotplate.port" . }}
            - "--admin-host=::"
            - --log-format=json
            - --drain-timeout={{ .Values.drainTimeout }}
            {{- if $pods }}
            - --backend=kubernetes
            - --installation={{ $name }}
            - --agent-image={{ $image }}
            - --pod-template=/config/pod-template.yaml
            {{- end }}
            {{- if $own.tlsSecret }}
            - "--host=::"
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- if ne (toString $own.clientCertificates) "false" }}
            - --tls-client-ca=/tls/ca.crt
            {{- end }}
            {{- end }}
            {{- include "hotplate.settings" . | nindent 12 }}
          env:
            - name: ORDINAL
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - name: HOTPLATE_TOKEN
              valueFrom: {secretKeyRef: {name: {{ $name }}-key, key: token}}
            {{- if not $pods }}
            - {name: DOCKER_HOST, value: "unix:///docker.sock"}
            {{- end }}
            - {name: DOCKER_CONFIG, value: /registry}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: admin, containerPort: 8081}
          startupProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 1, failureThreshold: 300}
          livenessProbe: {httpGet: {path: /healthz, port: admin}, timeoutSeconds: 5, failureThreshold: 6}
          resources: {{ toJson .Values.resources }}
          securityContext:
            {{- if not $pods }}
            runAsUser: 0 # root owns Docker's socket
            {{- end }}
            {{- include "hotplate.confined" . | nindent 12 }}
          volumeMounts:
            {{- if $pods }}
            - {name: config, mountPath: /config, readOnly: true}
            {{- else }}
            - {name: docker, mountPath: /docker.sock}
            {{- end }}
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
            {{- if $own.tlsSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- range $folder, $_ := $own.secretMounts }}
            - {name: secret-{{ sha256sum $folder | trunc 8 }}, mountPath: {{ quote $folder }}, readOnly: true}
            {{- end }}
            {{- if .Values.imagePullSecrets }}
            - {name: registry, mountPath: /registry, readOnly: true}
            {{- end }}
      volumes:
        {{- if $pods }}
        - {name: config, configMap: {name: {{ $name }}-actions}}
        {{- if not $claims }}
        - {name: state, emptyDir: {}}
        {{- end }}
        {{- else }}
        - {name: docker, hostPath: {path: {{ quote $own.dockerSocket }}, type: Socket}}
        # The state folder stays on the node with the containers: it identifies them, and holds the spool.
        - {name: state, hostPath: {path: "{{ $own.stateFolder }}/{{ .Release.Namespace }}-{{ $name }}", type: DirectoryOrCreate}}
        {{- end }}
        - {name: tmp, emptyDir: {}}
        {{- range $folder, $secret := $own.secretMounts }}
        - {name: secret-{{ sha256sum $folder | trunc 8 }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        {{- with $own.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- include "hotplate.registry" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "hotplate.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "hotplate.servers" . | nindent 4 }}
  ports:
    - {name: invoke, port: {{ include "hotplate.port" . }}}
    - {name: admin, port: 8081}
{{- end }}
