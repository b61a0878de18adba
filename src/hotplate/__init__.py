"""hotplate runs functions from warm pools of isolated sandboxes."""

__version__ = "0.1.0"
