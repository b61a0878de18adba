"""The settings of `hotplate openwhisk`. Where one is None, the dialect's variables decide."""

import os
import re
import socket
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from hotplate.fronts.openwhisk.backlog import USUAL_SPOOL_SIZE
from hotplate.fronts.openwhisk.dialects import DIALECTS
from hotplate.fronts.openwhisk.variables import Variables, whole
from hotplate.model.limits import Limits
from hotplate.model.network import AllowList, Destination, Network, NetworkAccess
from hotplate.settings import FrontSettings, ServeSettings

_STANDALONE_DEFAULTS = {
    "port": "3233",
    "most_concurrency": "500",
    "most_memory": "2048 MB",
    "user_memory": "2048 MB",
}


@dataclass(frozen=True, kw_only=True)
class OpenWhiskSettings(ServeSettings):
    host: str = FrontSettings.host
    port: int | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    backend: str = "docker"
    leaves_pods: bool = False

    dialect: str = "apache"
    standalone: bool = False
    id: int | None = None
    ca: Path | None = None
    kafka_security: str | None = None
    kafka_server_name: str | None = None
    kafka_cert: Path | None = None
    kafka_key: Path | None = None
    kafka_sasl_mechanism: str | None = None
    kafka_username: str | None = None
    kafka_password: str | None = field(default=None, repr=False)
    pause_grace: float | None = None
    idle_timeout: float | None = None
    confined: bool | None = None
    max_spool_size: int = USUAL_SPOOL_SIZE
    egress: tuple[Destination, ...] = ()

    @cached_property
    def dialect_variables(self) -> Variables:
        """The dialect's variables, with the settings that stand in for some of them."""
        dialect = DIALECTS[self.dialect]
        if self.standalone:
            dialect = replace(dialect, defaults={**dialect.defaults, **_STANDALONE_DEFAULTS})
        if self.confined is not None:
            dialect = replace(dialect, is_confined=self.confined)
        given = {
            "kafka_security": self.kafka_security,
            "kafka_authority": self.ca and str(self.ca),
            "kafka_name": self.kafka_server_name,
            "kafka_certificate": self.kafka_cert and str(self.kafka_cert),
            "kafka_key": self.kafka_key and str(self.kafka_key),
            "kafka_mechanism": self.kafka_sasl_mechanism,
            "kafka_username": self.kafka_username,
            "kafka_password": self.kafka_password,
            "pause_grace": self.pause_grace and f"{self.pause_grace:f}s",
            "idle_timeout": self.idle_timeout and f"{self.idle_timeout:f}s",
            "user_memory": self.memory_budget and f"{self.memory_budget} B",
            "port": self.port is not None and str(self.port),
        }
        return Variables(dialect, self.variables, {k: v for k, v in given.items() if v})

    @property
    def number(self) -> int:
        """The invoker's number. Raises `SetupError`."""
        if self.id is not None:
            return self.id
        ordinal = re.search(r"-([0-9]{1,6})$", socket.gethostname().partition(".")[0])
        return self.dialect_variables.parsed("id", whole, ordinal[1] if ordinal else "0")

    @property
    def network(self) -> NetworkAccess:
        """What actions may connect to."""
        return AllowList(self.egress, "--egress") if self.egress else Network.OUTBOUND

    @property
    def project(self) -> Path:
        return Path(f"/openwhisk-{'standalone' if self.standalone else self.number}")

    @property
    def limits(self) -> Limits:
        # Not at the top, since `hotplate --help` reads the defaults, and that module is slow.
        from hotplate.fronts.openwhisk.standalone.controller import LARGEST_UPDATE

        least = LARGEST_UPDATE if self.standalone else 0
        return replace(super().limits, buffered_size=max(self.max_buffered_size, least))

    def dialect_file(self, name: str) -> Path | None:
        """The file that the dialect has under that name, if it exists."""
        path = self.dialect_variables.text(name)
        return Path(path) if os.path.isfile(path) else None
