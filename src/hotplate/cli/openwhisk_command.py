"""`hotplate openwhisk`."""

import os
import re
import socket
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from hotplate.cli.options import DURATION, FILE, PORT, SIZE, setting
from hotplate.cli.server_options import (
    container_options,
    limit_options,
    server_options,
    serving_options,
    tls_options,
)
from hotplate.extras import require_extra

_STANDALONE = {
    "port": "3233",
    "most_concurrency": "500",
    "most_memory": "2048 MB",
    "user_memory": "2048 MB",
}


@click.command()
@setting("--dialect", type=click.Choice(["apache", "digitalocean"]), default="apache")
@setting("--standalone", is_flag=True, help="Be the controller too, with no CouchDB or Kafka.")
@setting("--id", type=click.IntRange(0), help="By default ID, the host name's number, or 0.")
@setting("--host", default="127.0.0.1", help="The address for /invoke, which has no log-in.")
@setting("--port", type=PORT, help="By default the dialect's, and 3233 with --standalone.")
@tls_options
@setting("--tls-client-ca", type=FILE, help="Require a client certificate that it has signed.")
@setting("--ca", type=FILE, help="An authority to trust for Kafka and CouchDB.")
@setting("--kafka-security", type=click.Choice(["PLAINTEXT", "SSL"], case_sensitive=False))
@setting("--kafka-server-name", help="What Kafka's certificate is checked against.")
@setting("--pause-grace", type=DURATION, help="In place of the dialect's.")
@setting("--idle-timeout", type=DURATION, help="In place of the dialect's.")
@setting("--confined", type=bool, help="A read-only root, in /tmp. By default as the dialect has.")
@setting("--max-spool-size", type=SIZE, default="1Gi", help="For records that wait for CouchDB.")
@setting("--backend", type=click.Choice(["process", "docker", "kubernetes"]), default="docker")
@server_options
@container_options
@limit_options
@serving_options
def openwhisk(**options: Any) -> None:
    """Stand in for OpenWhisk's invoker. Most settings are the dialect's own variables."""
    require_extra("openwhisk", "aiokafka", "cryptography")
    import uvloop

    from hotplate.app.settings import ServeSettings
    from hotplate.fronts.openwhisk.app import WhiskServer, WhiskSetup
    from hotplate.fronts.openwhisk.dialects import DIALECTS
    from hotplate.fronts.openwhisk.settings import Variables, read_settings, whole
    from hotplate.fronts.openwhisk.standalone.controller import LARGEST_UPDATE

    dialect, is_standalone = DIALECTS[options["dialect"]], options["standalone"]
    flags = {
        "kafka_security": options["kafka_security"],
        "kafka_name": options["kafka_server_name"],
        "pause_grace": options["pause_grace"] and f"{options['pause_grace']:f}s",
        "idle_timeout": options["idle_timeout"] and f"{options['idle_timeout']:f}s",
        "user_memory": options["memory_budget"] and f"{options['memory_budget']} B",
    }
    overrides = {name: value for name, value in flags.items() if value}
    if is_standalone:
        dialect = replace(dialect, defaults={**dialect.defaults, **_STANDALONE})
    if options["confined"] is not None:
        dialect = replace(dialect, is_confined=options["confined"])
    variables = Variables(dialect, os.environ, overrides)
    number = options["id"]
    if number is None:
        ordinal = re.search(r"-([0-9]{1,6})$", socket.gethostname().partition(".")[0])
        number = variables.parsed("id", whole, ordinal[1] if ordinal else "0")
    own = read_settings(variables, number)

    def file(option: str, usual: str) -> Path | None:
        default = variables.text(usual)
        return options[option] or (Path(default) if os.path.isfile(default) else None)

    setup = WhiskSetup(
        is_standalone,
        (
            file("tls_cert", "certificate"),
            file("tls_key", "certificate_key"),
            options["tls_client_ca"],
        ),
        file("ca", "authority"),
        variables.text("log_level", "info").lower(),
        variables.text("docker_runtime"),
        options["max_spool_size"],
    )
    name = "openwhisk-standalone" if is_standalone else f"openwhisk-{number}"
    options |= {
        "path": Path("/", name),
        "port": variables.parsed("port", whole) if options["port"] is None else options["port"],
        "memory_budget": own.user_memory,
        "installation": f"{options['installation'][:50]}-{number}",
    }
    if is_standalone:
        options["max_buffered_size"] = max(options["max_buffered_size"], LARGEST_UPDATE)
    uvloop.run(WhiskServer(ServeSettings.from_options(options), own, setup).run())
