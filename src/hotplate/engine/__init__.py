"""The asyncio shell around the scheduler, and the protocols of what plugs into it.

`core.Engine` is the entry point. `backend`, `runtime` and `observer` are the contracts.
"""
