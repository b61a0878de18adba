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
{{- include "hotplate.metadataOf" (dict "root" .) -}}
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
{{- $pod := mergeOverwrite (dict "spec" (dict "imagePullSecrets" $secrets)) (deepCopy .Values.podTemplate) -}}
{{- /* Only what is set is added, since any change to the template replaces every function's pod. */}}
{{- $function := dict }}
{{- with .Values.functionResources }}
{{- $_ := set $function "resources" . }}
{{- $_ := set $pod.spec "initContainers" (prepend ($pod.spec.initContainers | default list) (dict "name" "agent" "resources" .)) }}
{{- end }}
{{- if and (.Values.tls).secret (.Values.tls).caKey }}
{{- $file := "/etc/hotplate/ca.crt" }}
{{- $ca := dict "secretName" .Values.tls.secret "items" (list (dict "key" .Values.tls.caKey "path" "ca.crt")) }}
{{- $_ := set $pod.spec "volumes" (prepend ($pod.spec.volumes | default list) (dict "name" "hotplate-ca" "secret" $ca)) }}
{{- $_ := set $function "volumeMounts" (list (dict "name" "hotplate-ca" "mountPath" (dir $file) "readOnly" true)) }}
{{- $_ := set $function "env" (list (dict "name" "HOTPLATE_CA" "value" $file) (dict "name" "NODE_EXTRA_CA_CERTS" "value" $file)) }}
{{- end }}
{{- with $function }}
{{- /* The server merges containers of one name, and the later wins. */}}
{{- $_ := set $pod.spec "containers" (prepend ($pod.spec.containers | default list) (set . "name" "function")) }}
{{- end }}
{{- toYaml $pod -}}
{{- end -}}

{{- define "hotplate.port" -}}
{{- .Values.service.port | default (get (dict "serve" (empty (.Values.tls).secret | ternary 80 443) "porch" 9445 "fission" 80 "openwhisk" 8080) .Values.mode) -}}
{{- end -}}

{{- define "hotplate.settings" -}}
{{- range $flag, $given := .Values.settings }}
{{- range $value := ternary $given (list $given) (kindIs "slice" $given) }}
{{- if kindIs "invalid" $value }}
{{- else if not (kindIs "bool" $value) }}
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

{{- /*
Values that came after the first release may be missing, since `--reuse-values` brings no new
defaults. So each is read in a way that gives its default here.
*/}}

{{- /* An object's metadata, from the root and its `name`, `namespace`, `labels` and `annotations`. */}}
{{- define "hotplate.metadataOf" -}}
name: {{ .name | default (include "hotplate.name" .root) | quote }}
{{- with .namespace }}
namespace: {{ quote . }}
{{- end }}
{{- $own := include "hotplate.servers" .root | fromYaml }}
labels: {{ merge dict (.labels | default dict) $own (.root.Values.commonLabels | default dict) | toJson }}
{{- with merge dict (.annotations | default dict) (.root.Values.commonAnnotations | default dict) }}
annotations: {{ toJson . }}
{{- end }}
{{- end -}}

{{- /* A list of two maps as one, in JSON. The second's keys win, and its nulls remove keys. */}}
{{- define "hotplate.over" -}}
{{- $result := deepCopy (first .) -}}
{{- range $key, $value := last . | default dict }}
{{- if kindIs "invalid" $value }}{{ $_ := unset $result $key }}{{ else }}{{ $_ := set $result $key $value }}{{ end }}
{{- end }}
{{- toJson $result -}}
{{- end -}}

{{- define "hotplate.asNobody" -}}
runAsNonRoot: true
runAsUser: 65534
runAsGroup: 65534
fsGroup: 65534
fsGroupChangePolicy: OnRootMismatch
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "hotplate.podSecurityContext" -}}
{{- include "hotplate.over" (list (include "hotplate.asNobody" . | fromYaml) .Values.podSecurityContext) -}}
{{- end -}}

{{- define "hotplate.securityContext" -}}
{{- include "hotplate.over" (list (include "hotplate.confined" . | fromYaml) .Values.securityContext) -}}
{{- end -}}

{{- /* Not empty if the servers have a release gate. */}}
{{- define "hotplate.isGated" -}}
{{- $flag := index .Values.settings "require-functions" }}
{{- $wanted := kindIs "bool" $flag | ternary $flag .Values.requireFunctions }}
{{- if and (eq .Values.mode "serve") (ne (toString $wanted) "false") }}true{{ end -}}
{{- end -}}

{{- define "hotplate.drainTimeout" -}}
{{- toString .Values.drainTimeout | default "60" -}}
{{- end -}}

{{- /* 20 seconds more than the drain that counts, which in `settings` may be a duration like 1m30s. */}}
{{- define "hotplate.gracePeriod" -}}
{{- $drain := include "hotplate.drainTimeout" . }}
{{- $given := index .Values.settings "drain-timeout" }}
{{- range ternary $given (list $given) (kindIs "slice" $given) }}
{{- if not (kindIs "invalid" .) }}{{ $drain = toString . }}{{ end }}
{{- end }}
{{- $seconds := 20.0 }}
{{- range regexFindAll "[0-9.]+ *[a-z]*" (lower $drain) -1 }}
{{- $unit := regexFind "ms|mil|[mhd]" (regexFind "[a-z]{1,3}" .) }}
{{- $scale := get (dict "" 1 "ms" 0.001 "mil" 0.001 "m" 60 "h" 3600 "d" 86400) $unit }}
{{- $seconds = addf $seconds (mulf (regexFind "[0-9.]+" .) $scale) }}
{{- end }}
{{- ceil $seconds | int -}}
{{- end -}}

{{- /* Not empty if the one server is stopped before the next starts. */}}
{{- define "hotplate.isSingle" -}}
{{- if and .Values.persistence.enabled (eq (int .Values.replicas) 1) }}true{{ end -}}
{{- end -}}

{{- define "hotplate.adminScheme" -}}
{{- empty (.Values.tls).adminSecret | ternary "http" "https" -}}
{{- end -}}

{{- define "hotplate.podLabels" -}}
{{- merge (include "hotplate.servers" . | fromYaml) (.Values.podLabels | default dict) (.Values.commonLabels | default dict) | toYaml -}}
{{- end -}}

{{- define "hotplate.podAnnotations" -}}
{{- $scraped := dict -}}
{{- if ne (toString (.Values.metrics).annotations) "false" }}
{{- $scraped = dict "prometheus.io/scrape" "true" "prometheus.io/port" "8081" }}
{{- if (.Values.tls).adminSecret }}{{ $_ := set $scraped "prometheus.io/scheme" "https" }}{{ end }}
{{- end }}
{{- merge dict (.Values.podAnnotations | default dict) (.Values.commonAnnotations | default dict) $scraped | toJson -}}
{{- end -}}

{{- /* The fields of a pod that say where it runs, and how it pulls its images. */}}
{{- define "hotplate.placement" -}}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end -}}

{{- /* A constraint with no selector selects the servers. In a Deployment, only those of one revision. */}}
{{- define "hotplate.spread" -}}
{{- $given := .Values.topologySpreadConstraints }}
{{- if not (kindIs "slice" $given) }}
{{- $given = list (dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway") }}
{{- end }}
{{- $servers := dict "labelSelector" (dict "matchLabels" (include "hotplate.servers" . | fromYaml)) }}
{{- if not (or .Values.persistence.enabled (eq .Values.mode "openwhisk")) }}
{{- $_ := set $servers "matchLabelKeys" (list "pod-template-hash") }}
{{- end }}
{{- $all := list }}
{{- range $given }}{{ $all = append $all (hasKey . "labelSelector" | ternary . (merge dict . $servers)) }}{{ end }}
{{- toJson $all -}}
{{- end -}}

{{- /* The admin port's flags, from the root and the `service` that names the port. */}}
{{- define "hotplate.adminFlags" -}}
{{- $variables := list }}
{{- range .root.Values.env }}{{ $variables = append $variables .name }}{{ end -}}
- "--admin-host=::"
{{- if not (has "HOTPLATE_ADMIN_NAME" $variables) }}
- --admin-name={{ .service }}.{{ .root.Release.Namespace }}
- --admin-name=$(POD_NAME).{{ .service }}.{{ .root.Release.Namespace }}
{{- end }}
{{- if (.root.Values.tls).adminSecret }}
- --admin-tls-cert=/admin-tls/tls.crt
- --admin-tls-key=/admin-tls/tls.key
{{- end }}
{{- end -}}

{{- define "hotplate.env" -}}
- name: POD_NAME
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
- name: HOTPLATE_TOKEN
  valueFrom: {secretKeyRef: {name: {{ include "hotplate.name" . }}-key, key: token}}
- {name: DOCKER_CONFIG, value: /registry}
{{- with .Values.persistence.folder }}
- {name: HOTPLATE_STATE_DIR, value: /state/{{ . }}}
{{- end }}
{{- end -}}

{{- define "hotplate.volumeMounts" -}}
- {name: state, mountPath: /state}
- {name: tmp, mountPath: /tmp}
{{- if .Values.imagePullSecrets }}
- {name: registry, mountPath: /registry, readOnly: true}
{{- end }}
{{- if (.Values.tls).adminSecret }}
- {name: admin-tls, mountPath: /admin-tls, readOnly: true}
{{- end }}
{{- range .Values.extraVolumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end -}}

{{- define "hotplate.volumes" -}}
- {name: tmp, emptyDir: {}}
{{- with .Values.imagePullSecrets }}
- name: registry
  secret:
    secretName: {{ first . | quote }}
    items: [{key: .dockerconfigjson, path: config.json}]
{{- end }}
{{- with (.Values.tls).adminSecret }}
- {name: admin-tls, secret: {secretName: {{ quote . }}}}
{{- end }}
{{- range .Values.extraVolumes }}
- {{ toJson . }}
{{- end }}
{{- end -}}

{{- /* For the containers that only copy the project, or check a release. */}}
{{- define "hotplate.smallResources" -}}
{{- $usual := dict "requests" (dict "cpu" "25m" "memory" "32Mi") -}}
{{- .Values.helperResources | default $usual | toJson -}}
{{- end -}}
