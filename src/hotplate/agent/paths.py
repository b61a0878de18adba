"""Paths and sizes in a process's sandbox that the server has to know too."""

SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/nix/store",
    "/var/lib/ca-certificates",
    "/sys/devices/system/cpu",
)
"""What every sandbox sees of the host, read-only."""
RESOLVER_FILE = "/etc/resolv.conf"
REPLACEABLE = (
    RESOLVER_FILE,
    "/etc/hosts",
    "/etc/nsswitch.conf",
    "/etc/gai.conf",
    "/etc/localtime",
    "/etc/passwd",
    "/etc/group",
    "/etc/ld.so.cache",
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/ssl/cert.pem",
    "/etc/pki/tls/cert.pem",
)
"""Files that a running system replaces by a rename, and that may be links to anywhere."""
OWN_FOLDERS = "/tmp/.hotplate"
"""Where a sandbox's writable folders really are. Links lead there."""
RESERVE = 16 * 1024**3
"""What a process with no cgroup may map beyond its limit, for threads' stacks or Node.js's code."""
