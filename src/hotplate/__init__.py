"""hotplate runs functions from warm pools of isolated sandboxes."""

from hotplate import moved

__version__ = "0.1.0"

moved.install()
