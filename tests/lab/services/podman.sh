# shellcheck shell=bash
# Podman, behind its Docker-compatible socket: as root, and as an ordinary user.

PODMAN_USER=65534

podman_install() {
    apt_install podman crun netavark aardvark-dns iptables docker.io
    ln -sf /usr/bin/docker "$BIN/docker"
}

podman_start() { serve_podman podman; }
podman_healthy() { http --unix-socket "$RUN/podman/podman.sock" http://localhost/_ping; }
podman_env() { offer_engine podman "$RUN/podman/podman.sock"; }

rootless_install() {
    podman_install
    apt_install uidmap slirp4netns
}

rootless_start() {
    local dir=$RUN/rootless runtime=/run/user/$PODMAN_USER
    echo "$PODMAN_USER:200000:65536" >"$dir/subids"
    # What useradd, logind and udev give a user, in the lab's own mounts. And the kernel lets a
    # user namespace mount proc only if one is mounted with nothing over it, unlike the lab's /proc.
    # shellcheck disable=SC2016 # expanded by the inner shell
    nsenter --target "$(init_pid)" --mount --pid sh -ec '
        mount --bind "$1/subids" /etc/subuid
        mount --bind "$1/subids" /etc/subgid
        install -d -m 700 -o "$3" "$2"
        mkdir -m 700 /run/whole && mkdir /run/whole/proc && mount -t proc proc /run/whole/proc
        mknod -m 666 /run/tun c 10 200
        mount --bind /run/tun /dev/net/tun' lab "$dir" "$runtime" "$PODMAN_USER"
    chown "$PODMAN_USER:$PODMAN_USER" "$dir"
    serve_podman rootless setpriv --reuid "$PODMAN_USER" --regid "$PODMAN_USER" --clear-groups \
        env HOME="$dir" XDG_RUNTIME_DIR="$runtime"
}

rootless_healthy() { http --unix-socket "$RUN/rootless/podman.sock" http://localhost/_ping; }
rootless_env() { offer_engine rootless "$RUN/rootless/podman.sock"; }

# serve_podman NAME [WRAPPER...]
serve_podman() {
    local name=$1 dir=$RUN/$1
    # default_ulimits: Podman's own need CAP_SYS_RESOURCE. lock_type: /dev/shm is the machine's.
    cat >"$dir/containers.conf" <<TOML
[containers]
default_ulimits = ["nofile=$(ulimit -Hn):$(ulimit -Hn)", "nproc=4096:4096"]

[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
compat_api_enforce_docker_hub = false

[network]
network_backend = "netavark"
network_config_dir = "$dir/networks"
default_subnet = "10.205.0.0/24"
default_subnet_pools = [{base = "10.206.0.0/16", size = 24}]
TOML
    cat >"$dir/registries.conf" <<TOML
unqualified-search-registries = ["$REGISTRY"]
registry = [
  {location = "$REGISTRY", insecure = true},
  {location = "$AUTH_REGISTRY", insecure = true},
  {location = "docker.io", blocked = true},
]
TOML
    spawn "$name" "${@:2}" env CONTAINERS_CONF="$dir/containers.conf" \
        CONTAINERS_REGISTRIES_CONF="$dir/registries.conf" \
        podman --root "$dir/data" --storage-driver overlay \
        system service --time 0 "unix://$dir/podman.sock"
}
