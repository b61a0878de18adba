apiVersion: v1
kind: ConfigMap
metadata: {{- include "hotplate.metadata" . | nindent 2 }}
data:
  pod-template.yaml: {{ include "hotplate.podTemplate" . | quote }}
{{- with .Values.project.files }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "hotplate.name" $ }}-project
  labels: {{- include "hotplate.servers" $ | nindent 4 }}
data: {{ toJson . }}
{{- end }}
