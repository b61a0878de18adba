# shellcheck shell=bash
# gVisor, as the default runtime of the lab's Docker. It has no daemon of its own.

runsc_install() { apt_install runsc; }

runsc_start() {
    if started docker; then
        rmdir "$RUN/runsc"
        die "runsc has to start before Docker: run 'lab down', or use another LAB_DIR"
    fi
    printf '#!/bin/sh\nexec /usr/bin/runsc %s "$@"\n' "${LAB_RUNSC_FLAGS:-}" >"$RUN/runsc/runsc"
    chmod +x "$RUN/runsc/runsc"
}

runsc_healthy() { "$RUN/runsc/runsc" --version; }
runsc_env() { :; }
