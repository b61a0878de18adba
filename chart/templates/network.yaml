{{- if ne .Values.mode "openwhisk" }}
{{- $name := include "hotplate.name" . }}
apiVersion: v1
kind: Service
metadata: {{- include "hotplate.metadata" . | nindent 2 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "hotplate.servers" . | nindent 4 }}
  ports:
    - {name: {{ eq .Values.mode "porch" | ternary "grpc" "http" }}, port: {{ include "hotplate.port" . }}, targetPort: functions}
---
# A Service of its own, so that making the main one a LoadBalancer does not publish the admin port.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-admin
  labels: {{- include "hotplate.servers" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "hotplate.servers" . | nindent 4 }}
  ports:
    - {name: admin, port: 8081, targetPort: admin}
{{- if eq .Values.mode "fission" }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-internal
  labels: {{- include "hotplate.servers" . | nindent 4 }}
spec:
  selector: {{- include "hotplate.servers" . | nindent 4 }}
  ports:
    - {name: http-executor, port: 8887}
    - {name: http-router, port: 8889}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
# Only the servers reach functions.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "hotplate.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "hotplate.functions" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "hotplate.servers" . | nindent 14 }}
    {{- if eq .Values.mode "fission" }}
    # And Fission's own router, wherever it runs.
    - from:
        - {namespaceSelector: {}, podSelector: {matchLabels: {svc: router}}}
      ports: [{port: 8888}]
    {{- end }}
---
# Functions with `network: none` reach nothing.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-offline
  labels: {{- include "hotplate.servers" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "hotplate.functions" . | nindent 6 }}
      hotplate.dev/network: none
  policyTypes: [Egress]
{{- end }}
{{- end }}
