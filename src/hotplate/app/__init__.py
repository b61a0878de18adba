"""The application: the life of one server, and the work behind `run`, `check` and `doctor`."""
