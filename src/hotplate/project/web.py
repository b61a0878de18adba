"""The keys `cors`, `static` and `background`."""

from typing import TypedDict

from hotplate.model.web import WebOptions
from hotplate.project.sections import Section, Settings


class WebKeys(TypedDict, total=False):
    pass


def web_options(settings: Settings, section: Section) -> WebOptions:
    """Raises `SetupError`."""
    return WebOptions()
