{{- include "hotplate.defaults" . }}
{{- if and (eq .Values.mode "openwhisk") (eq (toString .Values.openwhisk.backend) "kubernetes") }}
{{- /* What invokers need to run actions as pods. Each is an installation of its own. */}}
{{- $name := include "hotplate.name" . }}
{{- /* Invokers that an upgrade removes keep their keys, and so their pods, while they drain. */}}
{{- $running := dig "spec" "replicas" 0 (lookup "apps/v1" "StatefulSet" .Release.Namespace $name) }}
{{- $installations := list }}
{{- $keys := list }}
{{- range until (max 1 .Values.replicas $running | int) }}
{{- $key := printf "%s-%d-key" $name . }}
{{- $installations = append $installations (printf "%s-%d" $name .) }}
{{- $keys = append $keys $key }}
{{- $earlier := (lookup "v1" "Secret" $.Release.Namespace $key).data | default dict }}
---
# It owns one invoker's pods, so they go when it does.
apiVersion: v1
kind: Secret
metadata: {{- include "hotplate.metadataOf" (dict "root" $ "name" $key) | nindent 2 }}
data:
  key: {{ $earlier.key | default (randAlphaNum 64 | b64enc) }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "hotplate.metadataOf" (dict "root" . "annotations" (.Values.serviceAccount).annotations) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "hotplate.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete, get, list, patch, watch]}
  - {apiGroups: [""], resources: [services], verbs: [create, get]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, delete, get, list, patch, watch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [create, delete, get, list, patch, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: {{ toJson $keys }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "hotplate.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- if .Values.networkPolicy.enabled }}
---
# Only the invokers reach actions.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "hotplate.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchExpressions:
      - {key: hotplate.dev/installation, operator: In, values: {{ toJson $installations }}}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "hotplate.servers" . | nindent 14 }}
{{- end }}
{{- end }}
