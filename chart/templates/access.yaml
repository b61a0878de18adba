{{- $name := include "hotplate.name" . }}
{{- $earlier := (lookup "v1" "Secret" .Release.Namespace (printf "%s-key" $name)).data | default dict }}
# It owns every function's pod and Deployment, so they go when it does.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-key
  labels: {{- include "hotplate.servers" . | nindent 4 }}
data:
  key: {{ $earlier.key | default (randAlphaNum 64 | b64enc) }}
  token: {{ $earlier.token | default (randAlphaNum 64 | b64enc) }}
{{- if ne .Values.mode "openwhisk" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "hotplate.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "hotplate.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete, get, list, patch, watch]}
  - {apiGroups: [""], resources: [services], verbs: [create]}
  {{- if eq .Values.mode "porch" }}
  - {apiGroups: [""], resources: [podtemplates], verbs: [create, list, watch]}
  - {apiGroups: [config.porch.kpt.dev], resources: [servicetemplates], verbs: [create, list, watch]}
  - {apiGroups: [config.porch.kpt.dev], resources: [functionconfigs], verbs: [list, patch, watch]}
  - {apiGroups: [config.porch.kpt.dev], resources: [functionconfigs/status], verbs: [patch]}
  {{- else }}
  - {apiGroups: [apps], resources: [deployments], verbs: [create, delete, get, list, patch, watch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [create, patch]}
  {{- end }}
  {{- if eq .Values.mode "fission" }}
  - {apiGroups: [""], resources: [services], verbs: [delete, get, patch]}
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [list, watch]}
  - {apiGroups: [fission.io], resources: ["*"], verbs: [list, watch]}
  - {apiGroups: [fission.io], resources: [functions/status, httptriggers/status], verbs: [patch]}
  {{- end }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
    resourceNames: {{ prepend .Values.secrets (printf "%s-key" $name) | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "hotplate.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
