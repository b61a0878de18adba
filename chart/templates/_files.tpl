{{- /*
The files that servers mount are in ConfigMaps that are named by their content, so that a release
which is held back changes nothing for the servers of the one before.
*/}}

{{- define "hotplate.podsData" -}}
{{- $pod := include "hotplate.podTemplate" . }}
{{- if eq .Values.mode "openwhisk" }}
{{- /* Apache's own network policies keep pods with this label from CouchDB and Kafka. */}}
{{- $labelled := dict "metadata" (dict "labels" (dict "user-action-pod" "true")) }}
{{- $pod = mergeOverwrite $labelled (fromYaml $pod) | toYaml }}
{{- end }}
{{- dict "pod-template.yaml" $pod | toJson -}}
{{- end -}}

{{- define "hotplate.podsMap" -}}
{{- include "hotplate.name" . }}-pods-{{ include "hotplate.podsData" . | sha256sum | trunc 10 -}}
{{- end -}}

{{- define "hotplate.projectMap" -}}
{{- include "hotplate.name" . }}-project-{{ toJson .Values.project.files | sha256sum | trunc 10 -}}
{{- end -}}

{{- /* The data of those of the chart's ConfigMaps that a server mounts now, by name, in JSON. */}}
{{- define "hotplate.mountedMaps" -}}
{{- $found := dict }}
{{- $ours := printf "^%s(-actions|-project|-(pods|project)-[0-9a-f]{10})?$" (include "hotplate.name" .) }}
{{- /* Whoever installs the chart may list pods only where it grants that right. */}}
{{- if has .Release.Namespace (include "hotplate.namespaces" . | splitList " ") }}
{{- range (lookup "v1" "Pod" .Release.Namespace "").items }}
{{- if eq (dig "metadata" "labels" "app.kubernetes.io/instance" "" .) $.Release.Name }}
{{- range .spec.volumes }}
{{- $name := dig "configMap" "name" "" . }}
{{- if and (regexMatch $ours $name) (not (hasKey $found $name)) }}
{{- $map := lookup "v1" "ConfigMap" $.Release.Namespace $name }}
{{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $map) $.Release.Name }}
{{- $_ := set $found $name $map.data }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $found -}}
{{- end -}}
