"""Opens what every front's server stores in: its database if it has one, and its records."""

from typing import Any

from hotplate.aio.tasks import finish_in_thread
from hotplate.extras import require_extra
from hotplate.fronts.base import FrontContext
from hotplate.store.records import RecordStore


async def open_storage(context: FrontContext[Any]) -> RecordStore:
    """Also sets `context.shared`. The state folder has to be held. Raises `SetupError`."""
    settings, state, enter = context.settings, context.state, context.stack.enter_async_context
    if not settings.database:
        state.use_no_database()
        return await enter(RecordStore(state.records, settings.retention))
    require_extra("postgres", "psycopg")
    from hotplate.app.backups.unmoved import warn_of_unmoved_state
    from hotplate.store.postgres.record_store import SharedRecordStore
    from hotplate.store.postgres.shared import open_shared_state

    opening = open_shared_state(settings.database, settings.database_lease, state.own_key())
    context.shared = shared = await enter(opening)
    state.use_database(shared.identity, shared.key)
    await finish_in_thread(warn_of_unmoved_state, state, shared.address)
    return await enter(SharedRecordStore(shared.address, settings.retention))
