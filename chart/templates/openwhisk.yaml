{{- if eq .Values.mode "openwhisk" }}
{{- $name := include "hotplate.name" . }}
{{- $own := .Values.openwhisk }}
# An invoker's number is the one in its pod's name.
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "hotplate.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name | quote }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "hotplate.servers" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "hotplate.servers" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainTimeout 20 }}
      hostNetwork: {{ $own.hostNetwork }}
      dnsPolicy: {{ ternary "ClusterFirstWithHostNet" "ClusterFirst" $own.hostNetwork }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "hotplate.servers" . | fromYaml)) }}
      affinity: {{ merge (dict "podAntiAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" (list $apart))) .Values.affinity | toJson }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: server
          image: {{ required "set `image` to one built from hotplate's Dockerfile" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - openwhisk
            - --id=$(ORDINAL)
            - --port=8080
            - --admin-host=0.0.0.0
            - --log-format=json
            - --drain-timeout={{ .Values.drainTimeout }}
            {{- if $own.tlsSecret }}
            - --host=0.0.0.0
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            - --tls-client-ca=/tls/ca.crt
            {{- end }}
            {{- include "hotplate.settings" . | nindent 12 }}
          env:
            - name: ORDINAL
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - name: HOTPLATE_TOKEN
              valueFrom: {secretKeyRef: {name: {{ $name }}-key, key: token}}
            - {name: DOCKER_HOST, value: "unix:///docker.sock"}
            - {name: DOCKER_CONFIG, value: /registry}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: admin, containerPort: 8081}
          startupProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 1, failureThreshold: 300}
          livenessProbe: {httpGet: {path: /healthz, port: admin}, timeoutSeconds: 5, failureThreshold: 6}
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsUser: 0 # root owns Docker's socket
            {{- include "hotplate.confined" . | nindent 12 }}
          volumeMounts:
            - {name: docker, mountPath: /docker.sock}
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
            {{- if $own.tlsSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- if .Values.imagePullSecrets }}
            - {name: registry, mountPath: /registry, readOnly: true}
            {{- end }}
      volumes:
        - {name: docker, hostPath: {path: {{ quote $own.dockerSocket }}, type: Socket}}
        # The state folder stays on the node with the containers: it identifies them, and holds the spool.
        - {name: state, hostPath: {path: "{{ $own.stateFolder }}/{{ .Release.Namespace }}-{{ $name }}", type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {}}
        {{- with $own.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- include "hotplate.registry" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "hotplate.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "hotplate.servers" . | nindent 4 }}
  ports:
    - {name: invoke, port: 8080}
    - {name: admin, port: 8081}
{{- end }}
