"""Connections to outside services that several parts share."""
