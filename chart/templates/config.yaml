{{- include "hotplate.defaults" . }}
{{- if include "hotplate.isGated" . }}
{{- $single := include "hotplate.isSingle" . | empty | ternary dict (dict "hotplate.dev/single-server" "true") }}
# The servers note here what they serve, by which a new one tells a restart from a release.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "hotplate.metadataOf" (dict "root" . "name" (printf "%s-served" (include "hotplate.name" .)) "annotations" $single) | nindent 2 }}
{{- end }}
{{- $name := include "hotplate.name" . }}
{{- $invokes := eq .Values.mode "openwhisk" }}
{{- $pods := include "hotplate.podsData" . | fromJson }}
{{- /* Under plain names are copies, which only the servers of an earlier chart mount. */}}
{{- $maps := dict $name (dict "pod-template.yaml" (include "hotplate.podTemplate" .)) }}
{{- with .Values.project.files }}
{{- $_ := set $maps (include "hotplate.projectMap" $) . }}
{{- /* Helm's record of a release, which has every copy, must fit in a Secret. */}}
{{- if lt (len (toJson .)) 65536 }}{{ $_ := set $maps (printf "%s-project" $name) . }}{{ end }}
{{- end }}
{{- if or (not $invokes) (eq (toString .Values.openwhisk.backend) "kubernetes") }}
{{- $_ := set $maps (include "hotplate.podsMap" .) $pods }}
{{- if $invokes }}{{ $_ := set $maps (printf "%s-actions" $name) $pods }}{{ end }}
{{- range $map, $data := include "hotplate.mountedMaps" . | fromJson }}{{ $_ := set $maps $map $data }}{{ end }}
{{- end }}
{{- /* Argo CD renders with no view of the cluster. This has it keep the old ones until the rollout ends. */}}
{{- $pruneLast := merge dict (.Values.commonAnnotations | default dict) (dict "argocd.argoproj.io/sync-options" "PruneLast=true") }}
{{- range $map, $data := $maps }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "hotplate.metadataOf" (dict "root" $ "name" $map "annotations" $pruneLast) | nindent 2 }}
data: {{ toJson $data }}
{{- end }}
