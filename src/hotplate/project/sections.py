"""One named part of hotplate.yaml."""

from dataclasses import dataclass
from typing import Any

from hotplate.documents.yaml_loader import Node

Settings = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Section:
    """The settings of one function, environment or volume, and where they are written."""

    settings: Settings
    node: Node
