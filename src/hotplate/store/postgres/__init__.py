"""The state that several servers share in PostgreSQL. It needs the extra `postgres`."""
