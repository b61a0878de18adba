"""Backing state up, restoring it, and moving it into PostgreSQL.

All three go through a *copy*: a state folder that nothing else uses. `folder_copy` or
`database_copy` fills one, `archive` packs or unpacks it, and `restoring` puts it in its place.
"""
