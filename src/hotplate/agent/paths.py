"""Paths in a process's sandbox that the server has to know too."""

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
OWN_FOLDERS = "/tmp/.hotplate"
"""Where a sandbox's writable folders really are. Links lead there."""
