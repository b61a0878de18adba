{{- include "hotplate.defaults" . }}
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
      labels: {{- include "hotplate.podLabels" . | nindent 8 }}
      annotations: {{ include "hotplate.podAnnotations" . }}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ include "hotplate.gracePeriod" . }}
      {{- include "hotplate.placement" . | nindent 6 }}
      {{- if $pods }}
      serviceAccountName: {{ $name | quote }}
      securityContext: {{ include "hotplate.podSecurityContext" . }}
      topologySpreadConstraints: {{ include "hotplate.spread" . }}
      affinity: {{ toJson .Values.affinity }}
      {{- else }}
      automountServiceAccountToken: false
      securityContext: {{ include "hotplate.over" (list dict .Values.podSecurityContext) }}
      {{- if .Values.topologySpreadConstraints }}
      topologySpreadConstraints: {{ include "hotplate.spread" . }}
      {{- end }}
      hostNetwork: {{ $own.hostNetwork }}
      dnsPolicy: {{ ternary "ClusterFirstWithHostNet" "ClusterFirst" $own.hostNetwork }}
      {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "hotplate.servers" . | fromYaml)) }}
      affinity: {{ merge (dict "podAntiAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" (list $apart))) .Values.affinity | toJson }}
      {{- end }}
      containers:
        - name: server
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - openwhisk
            - --id=$(ORDINAL)
            - --port={{ include "hotplate.port" . }}
            {{- include "hotplate.adminFlags" (dict "root" . "service" $name) | nindent 12 }}
            - --log-format=json
            - --drain-timeout={{ include "hotplate.drainTimeout" . }}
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
            {{- include "hotplate.env" . | nindent 12 }}
            {{- if not $pods }}
            - {name: DOCKER_HOST, value: "unix:///docker.sock"}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: admin, containerPort: 8081}
          startupProbe: {httpGet: {path: /readyz, port: admin, scheme: {{ include "hotplate.adminScheme" . | upper }}}, periodSeconds: 1, failureThreshold: 300}
          livenessProbe: {httpGet: {path: /healthz, port: admin, scheme: {{ include "hotplate.adminScheme" . | upper }}}, timeoutSeconds: 5, failureThreshold: 6}
          resources: {{ toJson .Values.resources }}
          {{- /* root owns Docker's socket. */}}
          {{- $usual := merge (ternary dict (dict "runAsUser" 0) $pods) (include "hotplate.confined" . | fromYaml) }}
          securityContext: {{ include "hotplate.over" (list $usual .Values.securityContext) }}
          volumeMounts:
            {{- if $pods }}
            - {name: config, mountPath: /config, readOnly: true}
            {{- else }}
            - {name: docker, mountPath: /docker.sock}
            {{- end }}
            {{- include "hotplate.volumeMounts" . | nindent 12 }}
            {{- if $own.tlsSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- range $folder, $_ := $own.secretMounts }}
            - {name: secret-{{ sha256sum $folder | trunc 8 }}, mountPath: {{ quote $folder }}, readOnly: true}
            {{- end }}
      volumes:
        {{- if $pods }}
        - {name: config, configMap: {name: {{ include "hotplate.podsMap" . | quote }}}}
        {{- if not $claims }}
        - {name: state, emptyDir: {}}
        {{- end }}
        {{- else }}
        - {name: docker, hostPath: {path: {{ quote $own.dockerSocket }}, type: Socket}}
        # The state folder stays on the node with the containers: it identifies them, and holds the spool.
        - {name: state, hostPath: {path: "{{ $own.stateFolder }}/{{ .Release.Namespace }}-{{ $name }}", type: DirectoryOrCreate}}
        {{- end }}
        {{- range $folder, $secret := $own.secretMounts }}
        - {name: secret-{{ sha256sum $folder | trunc 8 }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        {{- with $own.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- include "hotplate.volumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "hotplate.metadataOf" (dict "root" . "annotations" .Values.service.annotations) | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "hotplate.servers" . | nindent 4 }}
  ports:
    - {name: invoke, port: {{ include "hotplate.port" . }}}
    - {name: admin, port: 8081}
{{- end }}
