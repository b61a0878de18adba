"""Turns traces on if OpenTelemetry's variables ask for them."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

from hotplate.extras import how_to_install

if TYPE_CHECKING:
    from hotplate.telemetry.traces import Traces

log = logging.getLogger(__name__)

_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def start_traces(variables: Mapping[str, str]) -> "Traces | None":
    """Starts tracing, if asked. A bad variable only warns, since a whole cluster may share it."""
    try:
        if not (names := exporters(variables)):
            return None
        from hotplate.telemetry.traces import Traces

        return Traces(names)
    except ImportError:
        log.warning("traces are off: they need an extra; %s", how_to_install("otel"))
    except (ValueError, OSError) as error:
        log.warning("traces are off: %s", error)
    return None


def exporters(variables: Mapping[str, str]) -> list[str]:
    """The entry points' names of the exporters that are asked for. Raises `ValueError`."""

    def first(*names: str) -> str:
        values = (variables.get(f"OTEL_{name}", "").strip().lower() for name in names)
        return next(filter(None, values), "")

    has_endpoint = first("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    wanted = first("TRACES_EXPORTER") or ("otlp" if has_endpoint else "")
    names = list(filter(None, map(str.strip, wanted.split(","))))
    if first("SDK_DISABLED") == "true" or "none" in names:
        return []
    protocol = first("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
    if "otlp" in names and protocol not in _OTLP:
        raise ValueError(f"OTLP's protocol must be {' or '.join(_OTLP)}, not {protocol!r}")
    return [_OTLP[protocol] if name == "otlp" else name for name in names]
