"""Code that runs in sandboxes on behalf of a front. The agent is in `hotplate.agent`."""

from pathlib import Path

FOLDER = Path(__file__).parent
