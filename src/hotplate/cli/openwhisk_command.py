"""`hotplate openwhisk`."""

from typing import Any

import click

from hotplate.cli.options import DURATION, FILE, PORT, SIZE, setting
from hotplate.cli.server_options import (
    BACKEND,
    container_options,
    defaults_from,
    limit_options,
    server_options,
    serving_options,
    tls_options,
)
from hotplate.extras import require_extra
from hotplate.fronts.openwhisk.dialects import DIALECTS
from hotplate.fronts.openwhisk.server_settings import OpenWhiskSettings


@defaults_from(OpenWhiskSettings)
@click.command()
@setting("--dialect", type=click.Choice(list(DIALECTS)))
@setting("--standalone", is_flag=True, help="Be the controller too, with no CouchDB or Kafka.")
@setting("--id", type=click.IntRange(0), help="By default ID, the host name's number, or 0.")
@setting("--host", help="The address for /invoke, which has no log-in.")
@setting("--port", type=PORT, help="By default the dialect's, and 3233 with --standalone.")
@tls_options
@setting("--tls-client-ca", type=FILE, help="Require a client certificate that it has signed.")
@setting("--ca", type=FILE, help="An authority to trust for Kafka and CouchDB.")
@setting("--kafka-security", type=click.Choice(["PLAINTEXT", "SSL"], case_sensitive=False))
@setting("--kafka-server-name", help="What Kafka's certificate is checked against.")
@setting("--pause-grace", type=DURATION, help="In place of the dialect's.")
@setting("--idle-timeout", type=DURATION, help="In place of the dialect's.")
@setting("--confined", type=bool, help="A read-only root, in /tmp. By default as the dialect has.")
@setting("--max-spool-size", type=SIZE, help="For records that wait for CouchDB.")
@setting("--backend", type=BACKEND)
@server_options
@container_options
@limit_options
@serving_options
def openwhisk(**flags: Any) -> None:
    """Stand in for OpenWhisk's invoker. Most settings are the dialect's own variables."""
    require_extra("openwhisk", "aiokafka", "cryptography")
    from hotplate.cli import serving

    serving.serve("openwhisk", OpenWhiskSettings(**flags))
