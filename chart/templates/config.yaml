{{- if include "hotplate.isGated" . }}
{{- $single := include "hotplate.isSingle" . | empty | ternary dict (dict "hotplate.dev/single-server" "true") }}
# The servers note here what they serve, by which a new one tells a restart from a release.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "hotplate.metadataOf" (dict "root" . "name" (printf "%s-served" (include "hotplate.name" .)) "annotations" $single) | nindent 2 }}
---
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "hotplate.metadata" . | nindent 2 }}
data:
  pod-template.yaml: {{ include "hotplate.podTemplate" . | quote }}
{{- with .Values.project.files }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "hotplate.metadataOf" (dict "root" $ "name" (printf "%s-project" (include "hotplate.name" $))) | nindent 2 }}
data: {{ toJson . }}
{{- end }}
