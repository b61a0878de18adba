"""The routes and metrics of each kind of server, and revisions, all as a client sees them."""

import base64
import json
import re
import socket
from urllib.request import urlopen

import grpc
from prometheus_client.parser import text_string_to_metric_families

from tests.released.goldens import Facts
from tests.support import fission, porch
from tests.support.files import write_files
from tests.support.openwhisk import Invoker
from tests.support.server import Server
from tests.support.waiting import TIMEOUT, eventually

KEY = "0123456789abcdef" * 4

_PROJECT = {
    "f.py": "def handler(request): print('said'); return request.text",
    "site.py": "def app(environ, start_response): pass",
    "script.js": "exports.handler = () => {}",
    "pinned/g.py": "def handler(request): pass",
    "pinned/requirements.txt": "--no-index\nabsent==1\n",
    "hotplate.yaml": """
        environments:
          python: {pool_size: 1}
          node: {pool_size: 0}
          own: {pool_size: 0, preload: [json], learn_preload: false, memory: 1Gi, cpu: 2}
        functions:
          f: {route: /api/f}
          limited: {handler: f.py, memory: 64Mi, cpu: 0.5, timeout: 5s, concurrency: 2}
          offline: {handler: f.py, network: none, environment: own}
          given: {handler: f.py, env: {A: é}, secrets: {B: {from_env: TOKEN}}}
          scaled: {handler: f.py, max_instances: 3, idle_timeout: auto, auth: api_key}
          app: {app: site.py, environment: own}
          script: {handler: script.js}
          command: {command: [cat], prestart: true, environment: own}
          server: {command: [cat], port: 8000, environment: own}
          pinned: {handler: pinned/g.py, source: pinned, environment: own}
    """,
}


def with_known_key(folder):
    write_files(folder / "state", {"hotplate-format": "1", "key": KEY})
    return folder


def observe_serve(folder):
    facts = Facts()
    with Server(with_known_key(folder), _PROJECT, env={"TOKEN": "secret"}) as server:
        for each in server.api("functions"):
            facts.note(f"revision of {each['name']}", each["revision"])
        for path in ("/fn/f", "/fn/f/below", "/api/f", "/api/f/below", "/fn/none", "/fn/scaled"):
            _note_reply(facts, f"function port, POST {path}", server.request(path, b"x"))
        accepted = server.call("f", b"x", headers={"Prefer": "respond-async"})
        _note_reply(facts, "function port, Prefer: respond-async", accepted)
        address = accepted.headers["Location"]
        eventually(lambda: server.request(address).status == 200)
        for method, ending in (("GET", ""), ("GET", "/result"), ("DELETE", "")):
            reply = server.request(address + ending, method=method)
            _note_reply(facts, f"function port, {method} ADDRESS{ending}", reply)
        _note_admin_port(facts, server)
        _note_api(facts, server)
        _note_metrics(facts, server.admin("/metrics").text)
    return facts


def observe_fission(folder):
    facts = Facts()
    function = fission.function("f")
    resources = fission.with_triggers(
        fission.environment("env", fission.image_for("process")),
        fission.package("f", "def main(request): return 1"),
        fission.package("broken", "1 / 0"),
        function,
        fission.function("once", code="f", onceOnly=True),
        fission.function("broken"),
    )
    login = {"AUTH_USERNAME": "u", "AUTH_PASSWORD": "p", "JWT_SIGNING_KEY": KEY}
    with fission.Fission(folder, resources, env=login) as server:
        reply = server.request("/auth/login", json.dumps({"username": "u", "password": "p"}))
        _note_reply(facts, "router, POST /auth/login", reply)
        token = {"Authorization": f"Bearer {reply.json()['accesstoken']}"}
        for port, url, paths in (
            ("router", server.url, "/ /_version /router-healthz /readyz /f /once /broken /none"),
            ("internal port", server.internal_url, "/healthz /readyz /router-healthz"),
            ("internal port", server.internal_url, "/fission-function/f /fission-function/none"),
            ("internal port", server.internal_url, "/fission-function/default/f/below"),
            ("executor", server.executor_url, "/healthz /readyz /v2/debugInfo"),
        ):
            for path in paths.split():
                reply = server.request(path, headers=token, url=url)
                _note_reply(facts, f"{port}, GET {path}", reply)
        address = server.executor("getServiceForFunction", function)
        for route, reply in {
            "getServiceForFunction": address,
            "tapServices": server.tap(function, address.text),
            "unTapService": server.untap(function, address.text),
            "ensureCapacity": server.executor("ensureCapacity", {"function": function}),
        }.items():
            _note_reply(facts, f"executor, POST /v2/{route}", reply)
        _note_admin_port(facts, server)
        eventually(lambda: not server.sandboxes("once") and not server.sandboxes("broken"))
        _note_metrics(facts, server.admin("/metrics").text)
    return facts


class Standalone(Invoker):
    def __init__(self, folder, *flags):
        super().__init__(folder, None, *flags, backend="process", env={"RUNTIMES_MANIFEST": ""})

    def rest(self, method, path, value=None):
        key = (self.state / "openwhisk-key").read_bytes().strip()
        login = {"Authorization": f"Basic {base64.b64encode(key).decode()}"}
        return self.request(path, None if value is None else json.dumps(value), method, login)


ACTION = {
    "exec": {"kind": "python:default", "code": "def main(args): print('said'); return {'n': 1}"},
    "annotations": [{"key": "web-export", "value": True}],
}
_SETTINGS = """
    invoker_username invoker_password couchdb_protocol couchdb_username couchdb_password
    couchdb_databases_WhiskEntity couchdb_databases_WhiskActivation couchdb_databases_WhiskAuth
    kafka_topics_prefix kafka_common_securityProtocol kafka_replicationFactor
    memory_min memory_max timeLimit_min timeLimit_max logLimit_min logLimit_max
    concurrencyLimit_min concurrencyLimit_max parameterStorage_aes128 parameterStorage_aes256
    containerPool_userMemory containerPool_prewarmExpirationCheckInterval
    containerFactory_runtimesRegistry_url containerFactory_userImagesRegistry_url
    containerFactory_containerArgs_network containerProxy_timeouts_pauseGrace
    containerProxy_timeouts_idleContainer activation_payload_max activation_payload_truncation
"""
"""An invoker's variables. It warns of any that it does not read."""
NAMESPACE = "/api/v1/namespaces/_"


def observe_openwhisk(folder):
    facts = Facts()
    with Standalone(folder) as server:

        def ask(method, path, value=None, activation=""):
            reply = server.rest(method, path.replace("/ID", f"/{activation}"), value)
            _note_reply(facts, f"standalone, {method} {path}", reply)
            return reply

        ask("PUT", f"{NAMESPACE}/actions/p/a", ACTION)
        ran = ask("POST", f"{NAMESPACE}/actions/p/a?blocking=true", {}).json()["activationId"]
        eventually(lambda: server.rest("GET", f"{NAMESPACE}/activations/{ran}").status == 200)
        for path in ("/ping", "/metrics", "/api/v1", "/api/v1/namespaces"):
            ask("GET", path)
        ask("GET", "/api/v1/web/guest/p/a.json")
        for path in ("actions", "actions/p/", "actions/p/a", "activations"):
            ask("GET", f"{NAMESPACE}/{path}")
        for ending in ("", "/logs", "/result"):
            ask("GET", f"{NAMESPACE}/activations/ID{ending}", activation=ran)
        ask("POST", f"{NAMESPACE}/actions/p/a", {})
        _note_admin_port(facts, server)
        _note_metrics(facts, server.request("/metrics").text)
        ask("DELETE", f"{NAMESPACE}/actions/p/a")
    blank = {f"CONFIG_whisk_{name}": " " for name in (*_SETTINGS.split(), "unknown")}
    with Invoker(folder, _AbsentCouch(), backend="process", env=blank) as server:
        warning = eventually(lambda: re.search(".*CONFIG_whisk_unknown.*\n", server.log))[0]
        facts.note("invoker, variables", *(name for name in blank if name not in warning))
        for route in ("GET /ping", "GET /metrics", "POST /disable", "POST /enable"):
            _note_reply(facts, f"invoker, {route}", _send(server, route))
        _note_reply(facts, "invoker, GET /isEnabled", _send(server, "GET /isEnabled"))
        _note_reply(facts, "invoker, POST /invoke of nothing", _send(server, "POST /invoke"))
    return facts


class _AbsentCouch:
    """An invoker's own routes need no database."""

    def variables(self, _):
        return {"CONFIG_whisk_couchdb_host": "127.0.0.1", "CONFIG_whisk_couchdb_port": "1"}


def _send(server, route):
    method, path = route.split()
    return server.request(path, method=method)


def observe_porch(folder):
    facts = Facts()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = {
        "OTEL_METRICS_EXPORTER": "prometheus",
        "OTEL_EXPORTER_PROMETHEUS_HOST": "127.0.0.1",
        "OTEL_EXPORTER_PROMETHEUS_PORT": str(port),
    }
    binaries = {"same": "#!/bin/sh\ncat"}
    with porch.Porch(folder, "--backend=process", binaries=binaries, env=variables) as server:
        channel = server.client.channel
        request = porch.Request(resource_list=porch.EMPTY, image="same:v1").SerializeToString()
        list_services = b"\x3a\x00"
        for method, message in {
            porch.METHOD: request,
            "/grpc.health.v1.Health/Check": b"",
            "/grpc.health.v1.Health/Watch": b"",
            "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": list_services,
        }.items():
            try:
                next(channel.stream_stream(method)(iter([message]), TIMEOUT))
                facts.note(method, "answers")
            except grpc.RpcError as error:
                facts.note(method, error.code().name)
        _note_admin_port(facts, server)
        _note_metrics(facts, server.admin("/metrics").text)
        with urlopen(f"http://127.0.0.1:{port}/metrics") as page:
            _note_metrics(facts, page.read().decode())
    return facts


def _note_reply(facts, subject, reply):
    """Its status, the names of its own headers, and the fields of its JSON."""
    facts.note(subject, f"status {reply.status}")
    own = re.compile(r"hotplate-|x-fission-|x-openwhisk-|server-timing|location|preference")
    facts.note(subject, *(f"header {e}" for e in map(str.lower, reply.headers) if own.match(e)))
    if reply.headers.get_content_type().endswith("json"):
        value = reply.json()
        first = value[0] if isinstance(value, list) and value else value
        facts.note(subject, *(f".{key}" for key in (first if isinstance(first, dict) else ())))


def _note_admin_port(facts, server):
    for path in ("/", "/healthz", "/readyz", "/metrics"):
        _note_reply(facts, f"admin port, GET {path}", server.admin(path))
    eventually(lambda: server.api("calls"))
    for path in ("status", "functions", "calls", "logs", "overview", "overview/calls"):
        _note_reply(facts, f"admin port, GET /api/v1/{path}", server.ask("GET", path))


def _note_api(facts, server):
    """From the server's own description, which another test holds it to."""
    document = server.api("openapi.json")
    for path, item in document["paths"].items():
        for method in item.keys() - {"parameters"}:
            given = [*item.get("parameters", ()), *item[method].get("parameters", ())]
            names = (f"?{each['name']}" for each in given if each["in"] == "query")
            facts.note(f"admin port, {method.upper()} /api/v1{path}", *names)
    for path in ("sandboxes", "background"):
        _note_reply(facts, f"admin port, GET /api/v1/{path}", server.ask("GET", path))


def _note_metrics(facts, page):
    for family in text_string_to_metric_families(page):
        name = family.name + "_total" * (family.type == "counter")
        labels = {label for sample in family.samples for label in sample.labels} - {"le"}
        facts.note(f"metric {name}", family.type, *(f"by {each}" for each in labels))
