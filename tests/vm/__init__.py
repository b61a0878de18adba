"""A real host for the tests: Debian with systemd and cgroup v2, under qemu. See README.md."""
