environments:
  python: {pool_size: 1, memory: 96Mi}
defaults:
  timeout: 20s
  idle_timeout: 1s
  max_instances: 2
  secrets: {WITNESS: {from_env: WITNESS}}
functions:
  sync: {handler: "handlers.py:blocking", pause_after: 50ms}
  async: {handler: "handlers.py:concurrent", concurrency: 2}
  command: {command: [python3, -S, command.py], prestart: true, max_calls: 40}
  web: {command: [python3, -S, web.py], port: auto, strategy: dedicated, max_instances: 1}
  background: {handler: "handlers.py:concurrent", concurrency: 8, max_instances: 1}
  fragile: {handler: "handlers.py:concurrent", concurrency: 2, timeout: 1s}
