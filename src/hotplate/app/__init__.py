"""The application: its settings, one server's life, and how backends and fronts are found."""
