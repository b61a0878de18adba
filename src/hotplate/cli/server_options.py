"""Options of the commands that run functions."""

import click

from hotplate.cli.options import (
    DURATION,
    FILE,
    HOST,
    IMAGE,
    LABEL,
    PATH,
    PORT,
    SIZE,
    group,
    setting,
)

server_options = group(
    setting(
        "--admin-host", default="127.0.0.1", help="The address for health, metrics and the API."
    ),
    setting("--admin-port", type=PORT, default=8081),
    setting("--admin-name", multiple=True, help="A public DNS name of the admin port."),
    setting("--admin-tls-cert", type=FILE, help="With --admin-tls-key, TLS on the admin port."),
    setting("--admin-tls-key", type=FILE),
    setting(
        "--state-dir", type=PATH, help="By default, one per project in the user's state folder."
    ),
    setting("--memory-budget", type=SIZE, help="For all sandboxes' limits together."),
    setting("--auto-idle-timeout", is_flag=True, help="Learn it, for every function."),
    setting("--keep-records", type=click.IntRange(1), default=500_000, help="Records to keep."),
    setting("--keep-for", type=DURATION, default="14d", help="How long to keep records and logs."),
    setting("--keep-size", type=SIZE, default="512Mi", help="Disk space for records and logs."),
    setting("--log-format", type=click.Choice(["text", "json"]), default="text"),
)

isolation_option = setting(
    "--require-isolation", is_flag=True, help="Refuse to run with less than full isolation."
)

registry_options = group(
    setting("--image-refresh", type=DURATION, default="5m", help="How long a tag's digest holds."),
    setting("--registry-ca", type=FILE, multiple=True, help="A PEM file of authorities to trust."),
    setting(
        "--insecure-registry", type=HOST, multiple=True, help="A host that may speak plain HTTP."
    ),
)

docker_options = group(
    setting("--python-image", type=IMAGE, default="python:3.13-slim", help="If none is named."),
    setting("--docker-runtime", help="An OCI runtime that the engine has, such as runsc."),
    setting(
        "--docker-reach",
        type=click.Choice(["auto", "address", "loopback"]),
        default="auto",
        help="Reach containers at their addresses, or through ports on loopback.",
    ),
    setting("--max-parallel-starts", type=click.IntRange(1), default=4, help="Of containers."),
)

replica_options = group(
    setting("--installation", type=LABEL, default="hotplate", help="Replicas have the same one."),
    setting("--hold-for", type=DURATION, default="90s", help="How long a pod outlasts its server."),
)

container_options = group(
    isolation_option,
    setting("--node-image", type=IMAGE, default="node:22-slim", help="If none is named."),
    docker_options,
    registry_options,
    setting(
        "--agent-image", type=IMAGE, help="hotplate's own image, which pods get the agent from."
    ),
    setting("--namespace", type=LABEL, help="By default, that of the kubeconfig or of this pod."),
    setting("--pod-template", type=FILE, help="YAML to lay over each function's pod."),
    setting("--pod-services", is_flag=True, help="Reach each pod through a Service of its own."),
    replica_options,
)

backend_options = group(
    setting("--backend", type=click.Choice(["process", "docker", "kubernetes"]), default="process"),
    container_options,
)

tls_options = group(
    setting("--tls-cert", type=FILE, help="With --tls-key, serve TLS."),
    setting("--tls-key", type=FILE),
)

limit_options = group(
    setting("--max-request-size", type=SIZE, default="32Mi", help="Per request body."),
    setting("--max-reply-size", type=SIZE, default="32Mi", help="Per reply that is not streamed."),
    setting("--max-log-size", type=SIZE, default="1Mi", help="Output kept per call."),
    setting("--max-source-size", type=SIZE, default="1Gi", help="Per source folder."),
    setting("--max-source-files", type=click.IntRange(1), default=100_000, help="Likewise."),
)

serving_options = group(
    setting(
        "--max-buffered-size", type=SIZE, default="512Mi", help="For all requests and replies."
    ),
    setting("--stall-timeout", type=DURATION, default="30s", help="For a caller that goes silent."),
    setting(
        "--drain-timeout", type=DURATION, default="60s", help="For calls to finish at shutdown."
    ),
)

background_options = group(
    setting("--max-background-calls", type=click.IntRange(1), default=64, help="Running at once."),
    setting("--max-backlog", type=click.IntRange(1), default=100_000, help="Calls per function."),
    setting("--max-backlog-size", type=SIZE, default="1Gi", help="For all background requests."),
    setting("--keep-results", type=DURATION, default="7d", help="Those of background calls."),
)
