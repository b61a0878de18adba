"""Sandboxes as pods, in one namespace that several servers may share."""
