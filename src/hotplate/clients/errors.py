"""How a request to Docker's or Kubernetes' API fails."""

import json
from typing import Self

from hotplate.model.errors import CallError, Reason


class ServiceError(CallError):
    def __init__(self, status: int | None, message: str) -> None:
        """With no status, the service gave no answer."""
        super().__init__(Reason.START_FAILED, message)
        self.status = status

    def copy(self) -> Self:
        return type(self)(self.status, self.message)


def complaint_in(body: bytes) -> str | None:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, LookupError, TypeError):
        return None
