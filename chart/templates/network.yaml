{{- include "hotplate.defaults" . }}
{{- if ne .Values.mode "openwhisk" }}
{{- $name := include "hotplate.name" . }}
apiVersion: v1
kind: Service
metadata: {{- include "hotplate.metadataOf" (dict "root" . "annotations" .Values.service.annotations) | nindent 2 }}
spec:
  type: {{ .Values.service.type }}
  {{- with .Values.service.externalTrafficPolicy }}
  externalTrafficPolicy: {{ . }}
  {{- end }}
  {{- with .Values.service.loadBalancerSourceRanges }}
  {{- if ne (toString $.Values.service.type) "LoadBalancer" }}
  {{- fail "`service.loadBalancerSourceRanges` needs the `service.type` LoadBalancer" }}
  {{- end }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector: {{- include "hotplate.servers" . | nindent 4 }}
  ports:
    - name: {{ eq .Values.mode "porch" | ternary "grpc" (empty (.Values.tls).secret | ternary "http" "https") }}
      port: {{ include "hotplate.port" . }}
      targetPort: functions
      {{- with .Values.service.nodePort }}
      {{- if not (has $.Values.service.type (list "NodePort" "LoadBalancer")) }}
      {{- fail "`service.nodePort` needs the `service.type` NodePort or LoadBalancer" }}
      {{- end }}
      nodePort: {{ int . }}
      {{- end }}
---
# A Service of its own, so that making the main one a LoadBalancer does not publish the admin port.
apiVersion: v1
kind: Service
metadata: {{- include "hotplate.metadataOf" (dict "root" $ "name" (printf "%s-admin" $name)) | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "hotplate.servers" . | nindent 4 }}
  ports:
    - {name: admin, port: 8081, targetPort: admin}
{{- if eq .Values.mode "fission" }}
---
apiVersion: v1
kind: Service
metadata: {{- include "hotplate.metadataOf" (dict "root" $ "name" (printf "%s-internal" $name)) | nindent 2 }}
spec:
  selector: {{- include "hotplate.servers" . | nindent 4 }}
  ports:
    - {name: http-executor, port: 8887}
    - {name: http-router, port: 8889}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
{{- range $namespace := include "hotplate.namespaces" . | splitList " " }}
---
# Only the servers reach functions.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "hotplate.metadata" $ | nindent 2 }}
  namespace: {{ quote $namespace }}
spec:
  podSelector:
    matchLabels: {{- include "hotplate.functions" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
          podSelector:
            matchLabels: {{- include "hotplate.servers" $ | nindent 14 }}
    {{- if eq $.Values.mode "fission" }}
    # And Fission's own router, wherever it runs.
    - from:
        - {namespaceSelector: {}, podSelector: {matchLabels: {svc: router}}}
      ports: [{port: 8888}, {port: hotplate-http}]
    {{- end }}
---
# Functions with `network: none` reach nothing.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "hotplate.metadataOf" (dict "root" $ "name" (printf "%s-offline" $name) "namespace" $namespace) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "hotplate.functions" $ | nindent 6 }}
      hotplate.dev/network: none
  policyTypes: [Egress]
{{- end }}
{{- end }}
{{- if (.Values.fission).networkPolicy }}
---
# Fission's policies for its executor and router select their pods, and so do not cover ours.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "hotplate.metadataOf" (dict "root" $ "name" (printf "%s-servers" $name)) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "hotplate.servers" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}, {port: 8081}]
    - from: [{podSelector: {matchLabels: {svc: router}}}]
      ports: [{port: 8887}]
    - from:
        - podSelector:
            matchExpressions:
              - key: svc
                operator: In
                values: [buildermgr, canaryconfig, executor, kubewatcher, mcp, mqtrigger, mqtrigger-keda, timer]
      ports: [{port: 8889}]
---
# The servers download packages, which in Fission only function pods do.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "hotplate.metadataOf" (dict "root" $ "name" (printf "%s-storage" $name)) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {svc: storagesvc}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "hotplate.servers" . | nindent 14 }}
      ports: [{port: 8000}]
{{- end }}
{{- end }}
