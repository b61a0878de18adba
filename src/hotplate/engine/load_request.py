"""The body of the agent's LOAD frame. A runtime sends it, or a backend leaves it in the sandbox."""

import json
from typing import Any

import msgspec

from hotplate.engine.backend import LoadSpec
from hotplate.engine.log_lines import most_input
from hotplate.engine.runtime import STREAM_WINDOW
from hotplate.model.function import App, Command, Function, Handler, Step, WebServer
from hotplate.model.limits import Limits


def load_request(function: Function, spec: LoadSpec, limits: Limits) -> bytes:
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
        "files": {
            path: content.decode("latin-1")
            for path, content in {**function.files, **function.secret_files}.items()
        },
    }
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
