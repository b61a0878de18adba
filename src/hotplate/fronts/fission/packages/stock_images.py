"""The packages of Fission's Python and Node.js images, which our agents get in their place."""

import json
import re
import tempfile
from dataclasses import replace
from pathlib import Path

from hotplate.artifacts import packages
from hotplate.artifacts.snapshots import Snapshots
from hotplate.model.function import Dependencies
from hotplate.model.language import LANGUAGES, NODE

_NEEDED = "flask>=3,<4\nhttplib2\npython-dateutil\nredis\nrequests"
"""An installed set is known by this text, so a change strands machines that have no registry."""
_OPTIONAL = (
    *("chardet", "gevent", "gevent-ws", "greenlet", "zope-event", "zope-interface"),
    *("hiredis", "sentry-sdk", "importlib-metadata", "zipp", "six"),
)
PYTHON_PACKAGES = (
    *("flask", "blinker", "click", "itsdangerous", "jinja2", "markupsafe", "werkzeug"),
    *("requests", "certifi", "charset-normalizer", "idna", "urllib3"),
    *("httplib2", "pyparsing", "redis", "python-dateutil", *_OPTIONAL),
)
"""All but bjoern, which needs a compiler. Unpinned, so that a newer Python finds wheels."""
NODE_PACKAGES = {"express": "5", "minimist": "1", "pino": "10", "pino-pretty": "13", "ws": "8"}

_REQUIREMENT = re.compile(r"\s*([\w.-]+)\s*($|[=<>~!;#]|--hash)")


def packages_of(language: str, snapshots: Snapshots) -> tuple[Dependencies, ...]:
    def installed(text: str, label: str, *, is_optional: bool) -> Dependencies:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, LANGUAGES[language].manifests[0])
            path.write_text(text)
            found = packages.of_archive(path.parent, path, snapshots)
        assert found is not None
        return replace(found, label=f"{language}-env/{label}", is_optional=is_optional)

    if language == NODE.name:
        manifest = json.dumps({"dependencies": NODE_PACKAGES})
        return (installed(manifest, "package.json", is_optional=True),)
    return (
        installed(_NEEDED, "requirements.txt", is_optional=False),
        installed("\n".join(_OPTIONAL), "optional.txt", is_optional=True),
    )


def beyond_the_image(requirements: str) -> list[str]:
    """The lines of a requirements.txt that matter, since the image's versions come first."""
    return [line for line in _lines(requirements) if not _is_in_the_image(line)]


def overridden(requirements: str) -> list[str]:
    """The requirements that ask for a version of one of the image's packages."""
    had = (re.split(r"[;#]|--hash", line)[0].strip() for line in _lines(requirements))
    return [each for each in had if _is_in_the_image(each) and re.search("[=<>]", each)]


def _lines(requirements: str) -> list[str]:
    text = re.sub(r"(?m)^\s*#.*", "", requirements).replace("\r\n", "\n").replace("\\\n", " ")
    return [line for line in text.splitlines() if line.strip()]


def _is_in_the_image(requirement: str) -> bool:
    found = _REQUIREMENT.match(requirement)
    return found is not None and re.sub(r"[_.]", "-", found[1].lower()) in PYTHON_PACKAGES
