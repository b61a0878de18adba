{{- define "hotplate.name" -}}
{{- .Release.Name | replace "." "-" | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "hotplate.servers" -}}
app.kubernetes.io/name: hotplate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "hotplate.functions" -}}
hotplate.dev/installation: {{ include "hotplate.name" . | quote }}
{{- end -}}

{{- define "hotplate.metadata" -}}
name: {{ include "hotplate.name" . | quote }}
labels: {{- include "hotplate.servers" . | nindent 2 }}
{{- end -}}

{{- /* The namespaces in which functions run, between spaces. */}}
{{- define "hotplate.namespaces" -}}
{{- $given := ternary (.Values.fission).namespaces list (eq .Values.mode "fission") -}}
{{- $given | default (list .Release.Namespace) | uniq | join " " -}}
{{- end -}}

{{- define "hotplate.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end -}}

{{- define "hotplate.podTemplate" -}}
{{- $secrets := list -}}
{{- range .Values.imagePullSecrets }}{{ $secrets = append $secrets (dict "name" .) }}{{ end -}}
{{- mergeOverwrite (dict "spec" (dict "imagePullSecrets" $secrets)) (deepCopy .Values.podTemplate) | toYaml -}}
{{- end -}}

{{- define "hotplate.port" -}}
{{- .Values.service.port | default (get (dict "serve" 80 "porch" 9445 "fission" 80 "openwhisk" 8080) .Values.mode) -}}
{{- end -}}

{{- define "hotplate.settings" -}}
{{- range $flag, $given := .Values.settings }}
{{- range $value := ternary $given (list $given) (kindIs "slice" $given) }}
{{- if not (kindIs "bool" $value) }}
- {{ printf "--%s=%s" $flag (kindIs "string" $value | ternary $value (toJson $value)) | quote }}
{{- else if $value }}
- --{{ $flag }}
{{- else if eq $.Values.mode "porch" }}
- --{{ $flag }}=false
{{- else if eq $flag "function-services" }}
- --no-{{ $flag }}
{{- end }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "hotplate.registry" -}}
{{- with .Values.imagePullSecrets }}
- name: registry
  secret:
    secretName: {{ first . | quote }}
    items: [{key: .dockerconfigjson, path: config.json}]
{{- end }}
{{- end -}}
