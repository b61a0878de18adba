"""Reads the `network` key of hotplate.yaml."""

from typing import Annotated, TypedDict

from hotplate.model.network import MOST_DESTINATIONS, AllowList, Destination, Network, NetworkAccess
from hotplate.project import readers as read

_EXPECTED = "outbound, public, none, or {allow: [api.example.com]}"


def _destination(value: object) -> Destination:
    if isinstance(value, dict) and len(value) == 1:  # to YAML, `db: 5432` is a mapping
        [(host, port)] = value.items()
        value = f"{host}:{read.text(port)}"
    return Destination.parse(read.word(value))


def _destinations(value: object) -> tuple[Destination, ...]:
    entries = value if isinstance(value, list) else [value]
    if len(entries) > MOST_DESTINATIONS:
        raise ValueError(f"it can have at most {MOST_DESTINATIONS:,} entries; use ranges")
    return tuple(sorted(set(map(_destination, entries))))


class _NetworkKeys(TypedDict, total=False):
    allow: Annotated[tuple[Destination, ...], _destinations]


def network(value: object) -> NetworkAccess:
    if isinstance(value, list):
        raise ValueError("a list belongs under `allow`, like {allow: [api.example.com]}")
    if isinstance(value, dict):
        if destinations := read.section(value, _NetworkKeys).get("allow"):
            return AllowList(destinations)
        raise ValueError("`allow` lists nothing; for no network, write `network: none`")
    try:
        return Network(read.word(value).lower())
    except ValueError:
        raise ValueError(f"expected {_EXPECTED}, not {value!r}") from None
