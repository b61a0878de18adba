"""The body of the agent's LOAD frame. A runtime sends it, or a backend leaves it in the sandbox."""

import json
from dataclasses import dataclass
from typing import Any

import msgspec

from hotplate.engine.backend import LoadSpec
from hotplate.engine.base_url import VARIABLE, BaseUrl
from hotplate.engine.log_lines import most_input
from hotplate.engine.prompts import Terminal
from hotplate.engine.runtime import STREAM_WINDOW
from hotplate.model.function import App, Command, Function, Handler, Step, WebServer
from hotplate.model.limits import Limits


@dataclass(frozen=True, slots=True)
class LoadOptions:
    """What a server offers all its functions. None of it is part of a revision."""

    base_url: BaseUrl | None = None
    terminal: Terminal | None = None


NO_OPTIONS = LoadOptions()


def load_request(
    function: Function,
    spec: LoadSpec,
    limits: Limits,
    options: LoadOptions = NO_OPTIONS,
    own_address: str | None = None,
) -> bytes:
    """`own_address` is as for `BaseUrl.seen_from`."""
    settings: dict[str, Any] = {
        "revision": function.revision,
        "timeout": function.timeout,
        "code": spec.code_path,
        "limits": spec.own_limits,
        "variables": {**function.env, **function.secrets},
        "concurrency": function.scaling.concurrency,
        "window": STREAM_WINDOW,
        "largest_reply": limits.reply_size,
        "hold_large_replies": True,
        "largest_log": most_input(limits.log_size),
        "link_code_in": spec.link_code_in,
        "copies": spec.copies,
        "files": {
            path: content.decode("latin-1")
            for path, content in {**function.files, **function.secret_files}.items()
        },
    }
    url = options.base_url and options.base_url.seen_from(own_address)
    if url and VARIABLE not in settings["variables"]:
        settings["variables"][VARIABLE], settings["base_url_in"] = url, VARIABLE
    if function.load_once:
        settings["load_once"] = True
    if options.terminal:
        settings["terminal"] = True
    match entry := function.entry:
        case Handler():
            kind = "app" if isinstance(entry, App) else "handler"
            settings |= {"kind": kind, "file": entry.file, "attribute": entry.attribute}
        case Step():
            settings |= {"kind": "step", "argv": entry.argv, "path": entry.path}
            settings["build"] = entry.build and {
                "packages_at": entry.build.packages_at,
                "packages_within": entry.build.packages_within,
            }
        case Command():
            settings |= {"kind": "command", "prestart": entry.prestart, "reports": entry.reports}
            settings["argv"] = spec.argv or entry.argv
        case WebServer():
            settings |= {"kind": "server", "port": spec.port, "report_port": entry.report_port}
            settings["argv"] = spec.argv or entry.argv
            settings["load"] = msgspec.to_builtins(entry.load)
    return json.dumps(settings).encode()
