"""The values that every other package talks about. No I/O happens here."""
