"""Replays a trace of calls through the real scheduler, on a virtual clock."""
