{{- include "hotplate.defaults" . }}
{{- if and (include "hotplate.isGated" .) (include "hotplate.isSingle" .) }}
{{- $name := include "hotplate.name" . }}
{{- $labels := dict "app.kubernetes.io/name" "hotplate-release-check" }}
{{- $hook := dict "helm.sh/hook" "post-install,post-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
# A single server becomes ready even with a broken function, since nobody else serves the others.
# This is what then fails the release.
apiVersion: batch/v1
kind: Job
metadata: {{- include "hotplate.metadataOf" (dict "root" . "name" (printf "%s-check" $name) "labels" $labels "annotations" $hook) | nindent 2 }}
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {{ merge $labels (include "hotplate.podLabels" . | fromYaml) | toJson }}
      # A mesh's sidecar would keep the Job from ending.
      annotations: {sidecar.istio.io/inject: "false", linkerd.io/inject: disabled}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      serviceAccountName: {{ quote $name }}
      securityContext: {{ include "hotplate.podSecurityContext" . }}
      {{- include "hotplate.placement" . | nindent 6 }}
      containers:
        - name: check
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [python3, -I, -c, {{ .Files.Get "files/release_check.py" | quote }}]
          args: ["{{ include "hotplate.adminScheme" . }}://{{ $name }}-admin.{{ .Release.Namespace }}.svc:8081/metrics"]
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ include "hotplate.smallResources" . }}
          securityContext: {{ include "hotplate.securityContext" . }}
{{- end }}
