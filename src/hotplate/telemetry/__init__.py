"""What a server tells its operator: the log, metrics, traces and recent activity."""
