{{- $name := include "hotplate.name" . }}
{{- $image := required "set `image` to one built from hotplate's Dockerfile" .Values.image }}
{{- $project := .Values.project }}
{{- if not (has .Values.mode (list "serve" "porch" "fission" "openwhisk")) }}
{{- fail "`mode` is serve, porch, fission or openwhisk" }}
{{- end }}
{{- $serves := eq .Values.mode "serve" }}
{{- $projects := len (compact (list $project.configMap $project.files $project.image)) }}
{{- $stateful := and .Values.persistence.enabled (eq (int .Values.replicas) 1) }}
{{- if and $serves (or (gt $projects 1) (not (or $projects $stateful))) }}
{{- fail "set one of project.configMap, project.files and project.image; or, to use `hotplate deploy` alone, replicas=1 and persistence.enabled" }}
{{- end }}
{{- if ne .Values.mode "openwhisk" }}
{{- /* An untap has to reach the server that holds the slot. */}}
{{- $lends := and (eq .Values.mode "fission") (ne (toString (get .Values.settings "executor-port")) "off") }}
{{- $onlyLends := and $lends (eq (toString (get .Values.settings "port")) "off") }}
{{- $replicas := ternary 1 .Values.replicas $lends }}
apiVersion: apps/v1
kind: {{ ternary "StatefulSet" "Deployment" .Values.persistence.enabled }}
metadata: {{- include "hotplate.metadata" . | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  selector:
    matchLabels: {{- include "hotplate.servers" . | nindent 6 }}
  {{- if .Values.persistence.enabled }}
  serviceName: {{ $name }}-admin
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.persistence.size | quote }}}}
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- else }}
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  {{- end }}
  template:
    metadata:
      labels: {{- include "hotplate.servers" . | nindent 8 }}
        {{- if eq .Values.mode "fission" }}
        # The key by which Fission's own Services select, so that they can be pointed here and back.
        svc: {{ quote $name }}
        {{- end }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8081"
        hotplate.dev/files: {{ list (include "hotplate.podTemplate" .) $project.files | toJson | sha256sum }}
    spec:
      serviceAccountName: {{ $name | quote }}
      # A Service called hotplate would set HOTPLATE_PORT.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainTimeout 20 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with $project.image }}
      initContainers:
        - name: project
          image: {{ quote . }}
          command: [cp, -R, {{ printf "%s/." $project.path | quote }}, /hotplate-project]
          securityContext: {{- include "hotplate.confined" . | nindent 12 }}
          volumeMounts:
            - {name: project, mountPath: /hotplate-project}
      {{- end }}
      containers:
        - name: server
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            {{- if $serves }}
            - serve
            {{- if $projects }}
            - /project
            {{- end }}
            {{- if not $stateful }}
            - --stateless
            {{- end }}
            - --backend=kubernetes
            - --base-url=http://{{ $name }}.{{ .Release.Namespace }}.svc:{{ include "hotplate.port" . }}
            - --agent-image={{ $image }}
            - --pod-template=/config/pod-template.yaml
            {{- if $project.configMap }}
            - --watch
            {{- end }}
            {{- else if eq .Values.mode "fission" }}
            - fission
            {{- range (.Values.fission).namespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
            - --agent-image={{ $image }}
            - --pod-template=/config/pod-template.yaml
            {{- else }}
            - porch
            - --pod-namespace={{ .Release.Namespace }}
            - --wrapper-server-image={{ $image }}
            {{- end }}
            - "--host=::"
            - --port=8080
            - "--admin-host=::"
            - --log-format=json
            - --installation={{ $name }}
            - --drain-timeout={{ .Values.drainTimeout }}
            {{- include "hotplate.settings" . | nindent 12 }}
          env:
            - name: HOTPLATE_TOKEN
              valueFrom: {secretKeyRef: {name: {{ $name }}-key, key: token}}
            - {name: DOCKER_CONFIG, value: /registry}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: functions, containerPort: 8080}
            - {name: admin, containerPort: 8081}
          startupProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 1, failureThreshold: 300}
          readinessProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 2, timeoutSeconds: 2}
          livenessProbe: {httpGet: {path: /healthz, port: admin}, timeoutSeconds: 5, failureThreshold: 6}
          {{- /* An executor stops lending as soon as its successor is ready, or the two would lend the same slots. Fission's router tries again. */}}
          {{- if not $onlyLends }}
          # Calls keep coming until every node has heard that this pod is going.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext: {{- include "hotplate.confined" . | nindent 12 }}
          volumeMounts:
            - {name: project, mountPath: /project, readOnly: true}
            - {name: config, mountPath: /config, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.imagePullSecrets }}
            - {name: registry, mountPath: /registry, readOnly: true}
            {{- end }}
      volumes:
        - name: project
          {{- if or $project.image (not $projects) (not $serves) }}
          emptyDir: {}
          {{- else }}
          configMap: {name: {{ $project.configMap | default (printf "%s-project" $name) | quote }}}
          {{- end }}
        - {name: config, configMap: {name: {{ $name | quote }}}}
        - {name: tmp, emptyDir: {}}
        {{- if not .Values.persistence.enabled }}
        - {name: state, emptyDir: {}}
        {{- end }}
        {{- include "hotplate.registry" . | nindent 8 }}
{{- if gt (int $replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "hotplate.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "hotplate.servers" . | nindent 6 }}
{{- end }}
{{- end }}
