"""The keys of hotplate.yaml and their defaults, by what `hotplate check` makes of them."""

import json

import yaml

from tests.released.goldens import Facts
from tests.support.files import write_files
from tests.support.server import hotplate

_SHARED = """
concurrency: 3
scale_at: 2
min_instances: 1
max_instances: 9
keep_instances: 4
warm_up: 5
max_queue: 7
strategy: dedicated
placement: pack
idle_timeout: 1h30m
pause_after: 500ms
start_timeout: 2 minutes
cpu_request: 250m
target_cpu: 70
scale_down_after: 45
environment: science
timeout: 11s
memory: 100M
cpu: 0.5
source: .
env: {DEBUG: text}
secrets:
  A: {from_env: PATH}
  B: {from_file: secret.txt}
  C: {from_store: db}
  D: {from_kubernetes: {name: db, key: password}}
network: none
auth: api_key
retries: 6
"""

_REST = """
environments:
  science:
    runtime: python
    preload: [json]
    learn_preload: false
    pool_size: 3
    memory: 1Gi
    cpu: 2
    requirements: needs.txt
    image: example.test/python:1
    writable: [/data]
  system: {python: /usr/bin/python3}
  scripts: {runtime: node}
functions:
  handler: {handler: "plain.py:handler", route: /api/hello, max_calls: 8, idle_timeout: auto}
  app: {app: "site.py:app", schedule: {cron: 30 6 * * mon-fri, timezone: Europe/Berlin}}
  command: {command: [cat], prestart: true, schedule: "@hourly", placement: spread}
  server: {command: [cat], port: auto}
  image: {image: example.test/tool:1, args: [a], writable: [/data], port: 8000}
"""

_FILES = {
    "plain.py": "def handler(request): pass",
    "waiting.py": "async def handler(request): pass",
    "script.js": "exports.handler = () => {}",
    "site.py": "def app(environ, start_response): pass",
    "secret.txt": "value",
    "needs.txt": "",
}


def observe(folder):
    shared, rest = yaml.safe_load(_SHARED), yaml.safe_load(_REST)
    environments = rest["environments"]
    piped = {"plain": {}, "command": {"command": ["cat"]}}
    projects = {
        "unset": None,
        "set": rest | {"functions": rest["functions"] | {"plain": shared}},
        "in defaults": {"environments": environments, "defaults": shared, "functions": piped},
        "more defaults": {"defaults": {"prestart": True, "max_calls": 8}, "functions": piped},
    }
    facts = Facts()
    for name, config in projects.items():
        files = _FILES | ({"hotplate.yaml": json.dumps(config)} if config else {})
        checked = hotplate("check", write_files(folder / name, files), "--json")
        assert checked.out, f"a released hotplate.yaml is refused: {checked.err}"
        for section, items in json.loads(checked.out).items():
            for item, settings in items.items():
                facts.note_values(f"{name}, {section}.{item}", settings)
    return facts
