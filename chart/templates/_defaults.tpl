{{- /* Helm drops a value that is null. This puts back the defaults that templates cannot do without. */}}
{{- define "hotplate.defaults" -}}
{{- $plain := dict "mode" "serve" "drainTimeout" 60 "secrets" list "settings" dict "podTemplate" dict "affinity" dict }}
{{- $_ := set $plain "networkPolicy" (dict "enabled" true) }}
{{- $sections := dict "service" dict "project" (dict "path" "/project") "persistence" (dict "enabled" false "size" "2Gi") }}
{{- $_ := set $sections "openwhisk" (dict "dockerSocket" "/var/run/docker.sock" "stateFolder" "/var/lib/hotplate" "hostNetwork" true) }}
{{- include "hotplate.fill" (list .Values (merge $plain $sections)) }}
{{- range $key, $defaults := $sections }}{{ include "hotplate.fill" (list (get $.Values $key) $defaults) }}{{ end }}
{{- end -}}

{{- /* Gives the first of two maps the second's values for the keys that it lacks. */}}
{{- define "hotplate.fill" -}}
{{- range $key, $default := last . }}
{{- if kindIs "invalid" (index (first $) $key) }}{{ $_ := set (first $) $key $default }}{{ end }}
{{- end }}
{{- end -}}
