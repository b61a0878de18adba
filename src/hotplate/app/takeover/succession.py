"""One server's part in takeovers: replacing the one before it, and being replaced by the next."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Any

from hotplate.aio.tasks import finish_in_thread
from hotplate.app.takeover import overlap
from hotplate.app.takeover.offer import Offer
from hotplate.app.takeover.predecessor import Predecessor
from hotplate.fronts.base import FrontContext, FrontInfo
from hotplate.model.errors import SetupError
from hotplate.web.servers import Handler

log = logging.getLogger(__name__)


class Succession:
    """Call its methods in their order here. They raise `SetupError`."""

    def __init__(
        self, context: FrontContext[Any], on_replaced: Callable[[int], None] | None
    ) -> None:
        """`on_replaced` gets the next server's pid. Without it, no server can take over."""
        self.predecessor: Predecessor | None = None
        self.is_replaced = False
        self._context, self._on_replaced = context, on_replaced
        self._offer: Offer | None = None
        self._while_overlapping = contextlib.ExitStack()
        self._changes: set[asyncio.Task[Any]] = set()

    async def find_predecessor(self) -> bool:
        """Gets the running server's ports, if there is one. It always returns True."""
        context = self._context
        timeout = context.settings.takeover_timeout
        if found := await Predecessor.find(context.state, context.ports, timeout):
            self.predecessor = found
            context.stack.push_async_callback(found.close)
            self._check_store()
            log.info("taking over from the server with pid %d, once this one is ready", found.pid)
        return True

    def hold_state_folder(self) -> None:
        context, old = self._context, self.predecessor
        context.stack.enter_context(context.state.hold(old.lock if old else None))
        if old:
            context.stack.enter_context(self._while_overlapping)
            self._while_overlapping.enter_context(overlap.without_pruning(context.state))
        else:
            context.alone.set()
        if self._on_replaced:
            inherited = old.takeover_socket if old else None
            self._offer = Offer(context.state, context.ports, inherited, self._replaced)
            context.stack.push_async_callback(self._offer.close)

    async def until_fit_to_serve(self, info: FrontInfo) -> None:
        if self.predecessor:
            timeout = self._context.settings.takeover_timeout
            await self.predecessor.until_replaceable(self._context.engines, info, timeout)

    def noting_changes(self, admin: Handler) -> Handler:
        """Wraps the admin port's handler, for `until_changes_are_made`."""

        async def handle(request: Any) -> Any:
            is_change = request.method not in ("GET", "HEAD") and "/invoke/" not in request.path
            if is_change and (task := asyncio.current_task()):
                self._changes.add(task)
                task.add_done_callback(self._changes.discard)
            return await admin(request)

        return handle

    async def begin(self) -> None:
        if self.predecessor:
            await self.predecessor.replace()
        if self._offer:
            self._offer.begin()
        self._context.tasks.keep(self._become_alone, "clear up after earlier servers")

    def stopping(self) -> None:
        if self._offer:
            self._offer.stopping()

    async def until_changes_are_made(self) -> None:
        """Waits for deploys and the like, which a front's drain would cut short."""
        while self._changes:
            await asyncio.wait(self._changes)

    def time_for_calls(self) -> float:
        """The seconds within which the calls that are in flight end by their own timeouts.

        A stream may go on for ever, and gets as long as a call that has just begun.
        """
        limits = [0.0]
        for engine in self._context.engines:
            running, waiting = engine.status.running(), engine.status.waiting()
            for each in engine.functions():
                if waiting.get(each.name):
                    limits.append(each.scaling.start_timeout + each.timeout)
                elif running[each.name]:
                    limits.append(each.timeout)
        return max(limits)

    def _check_store(self) -> None:
        """With the other kind of store, the deployed functions would vanish in mid-service."""
        old = self._context.state.server() or {}
        if (has_database := old.get("has_database", False)) != bool(
            self._context.settings.database
        ):
            raise SetupError(
                f"the running server has {'a' if has_database else 'no'} --database, which a "
                "takeover cannot change; stop it, and move its state with `migrate` or `restore`"
            )

    async def _become_alone(self) -> None:
        context = self._context
        if not context.alone.is_set():
            await overlap.until_alone(context.state)
            self._while_overlapping.close()
            context.alone.set()
            for engine in context.engines:
                engine.prepare_again()
            log.info("the earlier servers have ended")
        await finish_in_thread(overlap.remove_leftovers, context.state)

    def _replaced(self, pid: int) -> None:
        assert self._on_replaced is not None
        log.info("draining, since the server with pid %d has taken over", pid)
        self.is_replaced = True
        self._on_replaced(pid)
