{{- include "hotplate.defaults" . }}
{{- if (.Values.ingress).enabled }}
{{- $ingress := .Values.ingress }}
{{- if eq .Values.mode "openwhisk" }}
{{- fail "an invoker is called by its controller alone, so `openwhisk` has no Ingress" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "hotplate.metadataOf" (dict "root" . "annotations" $ingress.annotations) | nindent 2 }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls: [{secretName: {{ quote . }}, hosts: {{ $ingress.hosts | default list | toJson }}}]
  {{- end }}
  rules:
    {{- range $host := $ingress.hosts | default (list "") }}
    - host: {{ quote $host }}
      http:
        paths:
          {{- range $ingress.paths | default (list "/") }}
          - path: {{ quote . }}
            pathType: Prefix
            backend:
              service: {name: {{ include "hotplate.name" $ | quote }}, port: {number: {{ include "hotplate.port" $ }}}}
          {{- end }}
    {{- end }}
{{- end }}
