"""`wrapper-server`: runs inside a function's image, and runs its entrypoint for each call."""

import asyncio
import contextlib
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from hotplate.agent.processes import Process, Program, become_init, kill, restore_locale
from hotplate.clients import krm
from hotplate.guest.porch import go_flags
from hotplate.guest.porch.result import EvaluationError, check_result, failure_of
from hotplate.guest.porch.service import EvaluatorService

_FLAGS = ("port", "max-request-body-size", "verbosity")
_MOST_AT_ONCE = 1024
_DRAIN_TIMEOUT = 3600.0
"""Long, because the pod's grace period is the real limit."""


class Wrapper:
    def __init__(self, argv: list[str], size_limit: int) -> None:
        self._program = Program(argv, prestart=True, largest_output=size_limit)
        self._size_limit = size_limit
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE)

    async def evaluate(self, request: krm.Request, _: float | None, __: krm.Metadata) -> bytes:
        """Runs the entrypoint once. gRPC cancels this at the caller's deadline."""
        running: list[Process] = []
        is_cancelled = False

        def work() -> bytes:
            running.append(self._program.take())
            if is_cancelled:
                kill(running[0])
            finished = self._program.run(running[0], request.resource_list, len)
            running.clear()
            return check_result(request.image, finished, self._size_limit)

        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self._threads, work)
        except OSError as error:
            message = failure_of(request.image, f"it cannot start: {error}")
            raise EvaluationError("INTERNAL", message) from None
        except asyncio.CancelledError:
            is_cancelled = True
            for process in running:
                kill(process)
            raise
        finally:
            # A moment later, so that starting it does not hold the answer up.
            loop.call_later(0.002, self._threads.submit, self._program.start_ahead)


def main() -> int:
    try:
        given, argv = go_flags.split(sys.argv[1:], (), _FLAGS)
        flags = {name: int(value) for name, value in given}
        if not argv:
            raise ValueError("name the function's entrypoint after --")
    except ValueError as error:
        print(error, file=sys.stderr)
        return 2
    restore_locale()
    if os.getpid() == 1 and (child := os.fork()):  # it inherits whatever a function leaves behind
        return become_init(child, partial(os.kill, child))
    size_limit = flags.get("max-request-body-size", krm.USUAL_SIZE_LIMIT)
    asyncio.run(_serve(argv, flags.get("port", krm.WRAPPER_PORT), size_limit))
    return 0


async def _serve(argv: list[str], port: int, size_limit: int) -> None:
    service = EvaluatorService(Wrapper(argv, size_limit).evaluate, size_limit)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    service.server.add_insecure_port(f"[::]:{port}")
    with contextlib.suppress(OSError, ValueError):  # functions matter more
        await service.serve_metrics(os.environ)
    await service.server.start()
    await stop.wait()
    await service.server.stop(_DRAIN_TIMEOUT)
