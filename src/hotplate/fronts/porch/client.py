"""Has a running function runner evaluate a ResourceList, as `hotplate porch eval` does."""

import grpc

from hotplate.clients import krm
from hotplate.guest.porch.result import ERROR_TRAILER
from hotplate.model.errors import SetupError
from hotplate.terminal import printable_lines


def evaluate(
    runner: str, request: krm.Request, timeout: float | None, authority: bytes | None
) -> list[bytes]:
    """Returns the output and the log. With an `authority` it uses TLS. Raises `SetupError`."""
    options = krm.channel_options(-1)
    if authority:
        channel = grpc.secure_channel(runner, grpc.ssl_channel_credentials(authority), options)
    else:
        channel = grpc.insecure_channel(runner, options)
    call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(krm.EVALUATE)
    try:
        with channel:
            return krm.decode(call(request.encode(), timeout), 2)
    except grpc.RpcError as error:
        has_answered = any(each.key == ERROR_TRAILER for each in error.trailing_metadata() or ())
        if error.code() is grpc.StatusCode.UNAVAILABLE and not has_answered:
            message = f"no runner answers at {runner}; start one with `hotplate porch`"
        else:
            message = "\n".join(printable_lines(error.details() or error.code().name))
        raise SetupError(message) from None
