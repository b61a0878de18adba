# shellcheck shell=bash
# kube-router's firewall alone, as a plain process. It enforces NetworkPolicies with iptables.

KUBE_ROUTER=github.com/cloudnativelabs/kube-router/v2/cmd/kube-router
POLICIES_PORT=20244
PUBLIC_IP=203.0.113.1 # reserved for documentation, so it stands in for the internet

policies_install() {
    apt_install ipset
    install_once policies go_tool "$TOOLS/policies" "$KUBE_ROUTER@v2.1.0"
}

policies_start() {
    in_net ip address add "$PUBLIC_IP/32" dev lab0
    # The source check is a call to EC2's metadata service.
    spawn kube-router "$TOOLS/policies/kube-router" \
        --kubeconfig "$KUBE_ADMIN" \
        --hostname-override lab \
        --run-firewall --run-router=false --run-service-proxy=false --enable-cni=false \
        --disable-source-dest-check=false \
        --service-cluster-ip-range "$SERVICE_CIDR" \
        --health-port "$POLICIES_PORT"
}

policies_healthy() {
    http "http://127.0.0.1:$POLICIES_PORT/healthz" && in_net iptables --list-rules KUBE-ROUTER-FORWARD
}

policies_env() { export LAB_PUBLIC_IP=$PUBLIC_IP; }
