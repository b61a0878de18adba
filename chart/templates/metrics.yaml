{{- if and (.Values.metrics).serviceMonitor (ne .Values.mode "openwhisk") }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "hotplate.metadata" . | nindent 2 }}
    {{- range $key, $value := .Values.metrics.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "hotplate.servers" . | nindent 6 }}
  endpoints:
    - port: admin
{{- end }}
