{{- include "hotplate.defaults" . }}
{{- if (.Values.metrics).serviceMonitor }}
{{- $metrics := .Values.metrics }}
{{- $labels := dict }}
{{- range $key, $value := $metrics.labels }}{{ $_ := set $labels $key (toString $value) }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "hotplate.metadataOf" (dict "root" . "labels" $labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "hotplate.servers" . | nindent 6 }}
  endpoints:
    {{- $endpoint := dict "port" "admin" }}
    {{- with (.Values.tls).adminSecret }}
    {{- $service := printf "%s%s" (include "hotplate.name" $) (eq $.Values.mode "openwhisk" | ternary "" "-admin") }}
    {{- $ca := dict "secret" (dict "name" . "key" ($.Values.tls.caKey | default "tls.crt")) }}
    {{- $_ := set $endpoint "scheme" "https" }}
    {{- $_ := set $endpoint "tlsConfig" (dict "ca" $ca "serverName" (printf "%s.%s.svc" $service $.Release.Namespace)) }}
    {{- end }}
    - {{ include "hotplate.over" (list $endpoint $metrics.endpoint) }}
{{- end }}
