"""How a request to Docker's or Kubernetes' API fails."""

import contextlib
from collections.abc import Iterator
from typing import Self

from hotplate.model.errors import CallError, Reason


class ServiceError(CallError):
    def __init__(self, status: int | None, message: str) -> None:
        """`status` is that of the reply, or None if the service gave none."""
        super().__init__(Reason.START_FAILED, message)
        self.status = status

    @property
    def is_transient(self) -> bool:
        """Whether the same request may succeed later."""
        return self.status is None or self.status >= 429

    @classmethod
    def unreachable(cls, service: str, error: Exception) -> Self:
        cause = getattr(error, "strerror", None) or str(error) or "it did not answer in time"
        return cls(None, f"cannot reach {service}: {cause}")

    @classmethod
    @contextlib.contextmanager
    def allowing(cls, *statuses: int) -> Iterator[None]:
        """Suppresses an error of this class that has one of the statuses."""
        try:
            yield
        except cls as error:
            if error.status not in statuses:
                raise
