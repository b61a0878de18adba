{{- include "hotplate.defaults" . }}
{{- $name := include "hotplate.name" . }}
{{- $namespaces := include "hotplate.namespaces" . | splitList " " }}
{{- range $namespace := prepend $namespaces .Release.Namespace | uniq }}
{{- $earlier := (lookup "v1" "Secret" $namespace (printf "%s-key" $name)).data | default dict }}
---
# It owns every function's pod and Deployment in its namespace, so they go when it does.
apiVersion: v1
kind: Secret
metadata: {{- include "hotplate.metadataOf" (dict "root" $ "name" (printf "%s-key" $name) "namespace" $namespace) | nindent 2 }}
data:
  key: {{ $earlier.key | default (randAlphaNum 64 | b64enc) }}
  {{- if eq $namespace $.Release.Namespace }}
  token: {{ $earlier.token | default (randAlphaNum 64 | b64enc) }}
  {{- end }}
{{- end }}
{{- if ne .Values.mode "openwhisk" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "hotplate.metadataOf" (dict "root" . "annotations" (.Values.serviceAccount).annotations) | nindent 2 }}
{{- range $namespace := $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "hotplate.metadata" $ | nindent 2 }}
  namespace: {{ quote $namespace }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete, get, list, patch, watch]}
  - {apiGroups: [""], resources: [services], verbs: [create]}
  {{- if eq $.Values.mode "porch" }}
  - {apiGroups: [""], resources: [podtemplates], verbs: [create, list, watch]}
  - {apiGroups: [config.porch.kpt.dev], resources: [servicetemplates], verbs: [create, list, watch]}
  - {apiGroups: [config.porch.kpt.dev], resources: [functionconfigs], verbs: [list, patch, watch]}
  - {apiGroups: [config.porch.kpt.dev], resources: [functionconfigs/status], verbs: [patch]}
  {{- else }}
  - {apiGroups: [apps], resources: [deployments], verbs: [create, delete, get, list, patch, watch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [create, patch]}
  {{- end }}
  {{- if eq $.Values.mode "serve" }}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, delete, get, list, patch, watch]}
  - {apiGroups: [""], resources: [services], verbs: [get]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, get]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, patch], resourceNames: [{{ $name }}-served]}
  {{- end }}
  {{- if eq $.Values.mode "fission" }}
  - {apiGroups: [""], resources: [services], verbs: [delete, get, patch]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete, get, list, watch]}
  - {apiGroups: [fission.io], resources: ["*"], verbs: [get, list, watch]}
  # A function itself is patched only to take off the finalizer that Fission's executor has left.
  - {apiGroups: [fission.io], resources: [functions, functions/status, httptriggers/status], verbs: [patch]}
  {{- end }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
    resourceNames: {{ prepend $.Values.secrets (printf "%s-key" $name) | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "hotplate.metadata" $ | nindent 2 }}
  namespace: {{ quote $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name | quote }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
