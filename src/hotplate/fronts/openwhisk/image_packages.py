"""The packages that OpenWhisk's images have, and which of them an action's code may use.

Only those are installed, so an action that uses none starts at once and needs no network.
"""

import json
import os
import re
from collections.abc import Collection, Iterable

from hotplate.artifacts.snapshots import Snapshots
from hotplate.artifacts.source import SourceFile
from hotplate.model.function import Dependencies
from hotplate.model.language import LANGUAGES, NODE, PYTHON

NPM_SETTINGS = "fetch-retries=0\nfetch-timeout=10000"
"""With no network, npm's defaults would keep an action waiting for minutes."""

_REQUESTS, _SCRAPY = "requests==2.32.2", "scrapy==2.11.2"
_SOUP, _DATES, _HTTPLIB = "beautifulsoup4==4.11.2", "python-dateutil==2.8.2", "httplib2==0.21.0"
_TWISTED, _EXPRESS, _CLIENT = "twisted==24.7.0", "express@4.20.0", "openwhisk@3.21.8"
_SERIALIZE_ERROR = "serialize-error"

_BRINGS: dict[str, dict[str, tuple[str, ...]]] = {
    PYTHON.name: {
        **dict.fromkeys(("requests", "urllib3", "idna", "certifi"), (_REQUESTS,)),
        **dict.fromkeys(("dateutil", "six"), (_DATES,)),
        **dict.fromkeys(("httplib2", "pyparsing"), (_HTTPLIB,)),
        **dict.fromkeys(("twisted", "attr", "attrs"), (_TWISTED,)),
        **dict.fromkeys(("scrapy", "parsel", "w3lib"), (_SCRAPY, _TWISTED)),
        **dict.fromkeys(("setuptools", "pkg_resources"), ("setuptools==70.0.0",)),
        # The images' own versions of these do not build, or do not import, on a newer Python.
        "bs4": (_SOUP, "lxml>=4.9.2"),
        "lxml": ("lxml>=4.9.2",),
        "kafka": ("kafka-python>=2.0.2,<2.1",),
        "simplejson": ("simplejson==3.18.3",),
        "virtualenv": ("virtualenv>=20.19.0",),
        "netifaces": ("netifaces==0.11.0",),
        "cryptography": ("cryptography",),
        "OpenSSL": ("pyOpenSSL",),
        "jmespath": ("jmespath",),
    },
    NODE.name: {
        **dict.fromkeys(("openwhisk", "needle"), (_CLIENT,)),
        **dict.fromkeys(("express", "body-parser", "qs"), (_EXPRESS,)),
        "redis": ("redis@4.0.4",),
        "uuid": ("uuid@8.3.2",),
        _SERIALIZE_ERROR: (f"{_SERIALIZE_ERROR}@9.1.0",),
    },
}
"""For each name that can be imported, the requirements that bring it."""

_QUOTED = re.compile(r"""["'`]([\w-]+)(?:[./][\w./-]*)?["'`]""")
_IMPORTED = re.compile(r"\b(?:from|import)[ \t]+([\w., \t]+)")
_MAY_REJECT = re.compile(r"\b(?:async|Promise|then|fetch|require|import)\b")


def needed_by(
    runtime: str, texts: Iterable[str], own: Collection[str], snapshots: Snapshots
) -> Dependencies | None:
    """The set of what `wanted_by` finds, if it finds anything."""
    if not (wanted := wanted_by(runtime, texts, own)):
        return None
    manifest = LANGUAGES[runtime].manifests[0]
    files = {manifest: "\n".join(wanted)}
    if runtime == NODE.name:
        files[manifest] = json.dumps({"dependencies": dict(each.split("@") for each in wanted)})
        files[".npmrc"] = NPM_SETTINGS
    inputs = snapshots.take(
        [SourceFile(name, os.devnull, len(text), text.encode()) for name, text in files.items()]
    )
    return Dependencies(runtime, inputs.digest[:24], inputs, manifest, "the image's packages")


def wanted_by(runtime: str, texts: Iterable[str], own: Collection[str] = ()) -> list[str]:
    """The requirements for what these source texts name, but for the modules in `own`."""
    brings, named = _BRINGS[runtime], set[str]()
    for text in texts:
        names = {each[1] for each in _QUOTED.finditer(text)}
        if runtime == PYTHON.name:
            for statement in _IMPORTED.finditer(text):
                names.update(re.findall(r"(?:^|,)\s*(\w+)", statement[1]))
        named |= (names & brings.keys()).difference(own)
        if runtime == NODE.name and _MAY_REJECT.search(text):
            named.add(_SERIALIZE_ERROR)  # the runtime itself uses it, on a rejected promise
    return sorted({requirement for name in named for requirement in brings[name]})
