"""Talks to hotplate's own agent, in the frames of `hotplate.agent.frames`."""
