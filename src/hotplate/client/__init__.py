"""Calls a running server through its admin port, for programs and for the commands alike.

`blocking.Client` holds the logic, and `asynchronous.AsyncClient` runs it on threads. Both keep to
the standard library's HTTP client, which is quick to import and never sends a request again.
"""
