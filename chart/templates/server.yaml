{{- include "hotplate.defaults" . }}
{{- $name := include "hotplate.name" . }}
{{- $image := required "set `image` to one built from hotplate's Dockerfile" .Values.image }}
{{- $project := .Values.project }}
{{- if not (has .Values.mode (list "serve" "porch" "fission" "openwhisk")) }}
{{- fail "`mode` is serve, porch, fission or openwhisk" }}
{{- end }}
{{- $serves := eq .Values.mode "serve" }}
{{- $projects := len (compact (list $project.configMap $project.files $project.image)) }}
{{- $database := (.Values.database).secret }}
{{- $tls := (.Values.tls).secret }}
{{- $stateful := or $database (include "hotplate.isSingle" .) }}
{{- $isGated := include "hotplate.isGated" . }}
{{- $scheme := include "hotplate.adminScheme" . | upper }}
{{- if and (not $serves) (or $database (.Values.secretKeys).secret .Values.trustedProxies) }}
{{- fail "`database`, `secretKeys` and `trustedProxies` are for the mode `serve`" }}
{{- end }}
{{- if and $tls (not (has .Values.mode (list "serve" "porch"))) }}
{{- fail "`tls.secret` is for the modes `serve` and `porch`; `openwhisk` has openwhisk.tlsSecret" }}
{{- end }}
{{- if and $serves (or (gt $projects 1) (not (or $projects $stateful))) }}
{{- fail "set one of project.configMap, project.files and project.image; or, to use `hotplate deploy` alone, database.secret, or replicas=1 and persistence.enabled" }}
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
  {{- /*
  Under OrderedReady, a pod that the gate holds back is not replaced by a rollback. The policy of a
  StatefulSet that exists cannot change, and without a view of the cluster one may exist.
  */}}
  {{- $existing := lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
  {{- $isNew := and (not $existing) (lookup "v1" "ServiceAccount" .Release.Namespace "default") }}
  {{- with .Values.persistence.podManagementPolicy | default (dig "spec" "podManagementPolicy" (and $isGated $isNew "Parallel") $existing) }}
  podManagementPolicy: {{ . }}
  {{- end }}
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
      {{- /* `svc` is the key by which Fission's own Services select, so that they can be pointed here and back. */}}
      {{- $selected := eq .Values.mode "fission" | ternary (dict "svc" $name) dict }}
      labels: {{ merge $selected (include "hotplate.podLabels" . | fromYaml) | toJson }}
      annotations: {{ include "hotplate.podAnnotations" . }}
    spec:
      serviceAccountName: {{ $name | quote }}
      # A Service called hotplate would set HOTPLATE_PORT.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ include "hotplate.gracePeriod" . }}
      securityContext: {{ include "hotplate.podSecurityContext" . }}
      {{- include "hotplate.placement" . | nindent 6 }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints: {{ include "hotplate.spread" . }}
      {{- with $project.image }}
      initContainers:
        - name: project
          image: {{ quote . }}
          command: [cp, -R, {{ printf "%s/." $project.path | quote }}, /hotplate-project]
          resources: {{ include "hotplate.smallResources" $ }}
          securityContext: {{ include "hotplate.securityContext" $ }}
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
            - --base-url={{ empty $tls | ternary "http" "https" }}://{{ $name }}.{{ .Release.Namespace }}.svc:{{ include "hotplate.port" . }}
            - --agent-image={{ $image }}
            - --pod-template=/config/pod-template.yaml
            {{- if and $project.configMap (ne (toString .Values.settings.watch) "false") }}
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
            {{- if $tls }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- end }}
            {{- range .Values.trustedProxies }}
            - {{ printf "--trusted-proxy=%s" . | quote }}
            {{- end }}
            {{- include "hotplate.adminFlags" (dict "root" . "service" (printf "%s-admin" $name)) | nindent 12 }}
            - --log-format=json
            - --installation={{ $name }}
            - --drain-timeout={{ include "hotplate.drainTimeout" . }}
            {{- include "hotplate.settings" . | nindent 12 }}
          env:
            {{- include "hotplate.env" . | nindent 12 }}
            {{- if $isGated }}
            # --require-functions, as a variable, which an older image ignores.
            - {name: HOTPLATE_REQUIRE_FUNCTIONS, value: "true"}
            {{- end }}
            {{- with $database }}
            - name: HOTPLATE_DATABASE
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: {{ $.Values.database.key | default "url" | quote }}}}
            {{- end }}
            {{- with (.Values.secretKeys).secret }}
            - name: HOTPLATE_SECRET_KEYS
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: {{ $.Values.secretKeys.key | default "keys" | quote }}}}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: functions, containerPort: 8080}
            - {name: admin, containerPort: 8081}
          {{- /* A server that waits at its gate, as for a long build, must not be restarted for that. */}}
          startupProbe: {httpGet: {path: {{ $serves | ternary "/healthz" "/readyz" }}, port: admin, scheme: {{ $scheme }}}, periodSeconds: 1, failureThreshold: 300}
          readinessProbe: {httpGet: {path: /readyz, port: admin, scheme: {{ $scheme }}}, periodSeconds: 2, timeoutSeconds: 2}
          livenessProbe: {httpGet: {path: /healthz, port: admin, scheme: {{ $scheme }}}, timeoutSeconds: 5, failureThreshold: 6}
          {{- /* An executor stops lending as soon as its successor is ready, or the two would lend the same slots. Fission's router tries again. */}}
          {{- if not $onlyLends }}
          # Calls keep coming until every node has heard that this pod is going.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext: {{ include "hotplate.securityContext" . }}
          volumeMounts:
            - {name: project, mountPath: /project, readOnly: true}
            - {name: config, mountPath: /config, readOnly: true}
            {{- if $tls }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- include "hotplate.volumeMounts" . | nindent 12 }}
      volumes:
        - name: project
          {{- if or $project.image (not $projects) (not $serves) }}
          emptyDir: {}
          {{- else }}
          configMap: {name: {{ $project.configMap | default (include "hotplate.projectMap" .) | quote }}}
          {{- end }}
        - {name: config, configMap: {name: {{ include "hotplate.podsMap" . | quote }}}}
        {{- with $tls }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- if not .Values.persistence.enabled }}
        - {name: state, emptyDir: {}}
        {{- end }}
        {{- include "hotplate.volumes" . | nindent 8 }}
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
