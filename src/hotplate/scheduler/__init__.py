"""Decides which sandbox runs each call, and when sandboxes start, pause and stop.

Everything here is synchronous: events go in, actions come out, and `now` is an argument.
`core.Scheduler` is the entry point.
"""
