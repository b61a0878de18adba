"""Health, metrics and the management API, beside any front."""
