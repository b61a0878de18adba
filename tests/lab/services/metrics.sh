# shellcheck shell=bash
# metrics-server, as a plain process. It gives autoscalers the kubelet's readings.

METRICS_SERVER=sigs.k8s.io/metrics-server/cmd/metrics-server
METRICS_PORT=10260

metrics_install() { install_once metrics go_tool "$TOOLS/metrics" "$METRICS_SERVER@v0.8.1"; }

metrics_start() {
    # The kubelet signs its own certificate. Ten seconds is the shortest resolution allowed.
    spawn metrics-server "$TOOLS/metrics/metrics-server" \
        --kubeconfig "$KUBE_ADMIN" \
        --authentication-kubeconfig "$KUBE_ADMIN" \
        --authorization-kubeconfig "$KUBE_ADMIN" \
        --bind-address "$HOST_IP" \
        --secure-port "$METRICS_PORT" \
        --cert-dir "$RUN/metrics" \
        --kubelet-insecure-tls \
        --kubelet-preferred-address-types InternalIP \
        --kubelet-request-timeout 9s \
        --metric-resolution 10s
    wait_for metrics-server http --insecure "https://$HOST_IP:$METRICS_PORT/livez"
    kube create --filename - >/dev/null <<YAML
apiVersion: v1
kind: Service
metadata: {name: metrics-server, namespace: kube-system}
spec: {type: ExternalName, externalName: lab}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.k8s.io}
spec:
  group: metrics.k8s.io
  version: v1beta1
  service: {name: metrics-server, namespace: kube-system, port: $METRICS_PORT}
  insecureSkipTLSVerify: true
  groupPriorityMinimum: 100
  versionPriority: 100
YAML
}

metrics_healthy() { kube get --raw /apis/metrics.k8s.io/v1beta1/nodes/lab; }

metrics_env() { :; }
