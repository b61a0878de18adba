"""One caller's connection: aiohttp's, but with our errors, and never long on the event loop."""

from aiohttp import web
from aiohttp.web_protocol import RequestHandler

from hotplate.model.errors import CallError, Reason
from hotplate.web.problems import problem

_SLICE = 1024
_MOST_LINES = 2048
"""The most lines that are parsed in one go, since a body in tiny chunks costs by the chunk."""


class ServerConnection(RequestHandler):
    _unparsed = b""

    def data_received(self, data: bytes) -> None:
        if self._unparsed and data:  # TLS may pass on more after it has been paused
            self._unparsed += data
        elif len(data) > 2 * _MOST_LINES and data.count(b"\r\n") > _MOST_LINES:
            self._unparsed = data
            self._parse_a_slice()
        else:
            RequestHandler.data_received(self, data)  # `super` shows in the profile

    def _resume_transport_reading(self) -> None:
        if not self._unparsed:
            RequestHandler._resume_transport_reading(self)

    def _parse_a_slice(self) -> None:
        data, self._unparsed = self._unparsed[:_SLICE], self._unparsed[_SLICE:]
        if self.transport is None:
            return
        super().data_received(data)
        if self._unparsed:
            self._pause_transport_reading()
            self._loop.call_soon(self._parse_a_slice)
        elif not (self._reading_paused or self._buffer_paused):
            self._resume_transport_reading()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if status != 400:
            return super().handle_error(request, status, exc, message)
        # aiohttp would log a traceback for what is only the caller's mistake.
        cause = (message or "").strip().partition("\n")[0].rstrip(":")[:200]
        response = problem(CallError(Reason.BAD_REQUEST, f"the request is not valid HTTP: {cause}"))
        response.force_close()
        return response
