in defaults, environments.science: [cpu = 2.0, 'image = example.test/python:1', is_confined = True, learn_preload = False, memory = 1073741824, pool_size = 3, 'preload = [''json'']', runtime = python, 'writable
    = [''/data'']']
in defaults, environments.scripts: [is_confined = True, learn_preload = True, memory = 268435456, pool_size = 2, runtime = node]
in defaults, environments.system: [is_confined = True, learn_preload = True, memory = 268435456, pool_size = 2, python = /usr/bin/python3, runtime = python]
in defaults, functions.command: [auth = api_key, 'command = [''cat'']', concurrency = 3, cpu = 0.5, cpu_request = 0.25, env.DEBUG = text, environment = science, idle_timeout = 5400.0, keep_instances = 4,
  max_instances = 9, max_queue = 7, memory = 100000000, min_instances = 1, network = none, pause_after = 0.5, placement = pack, prestart = False, retries = 6, scale_at = 2, scale_down_after = 45.0, 'secrets
    = [''A'', ''B'', ''C'', ''D'']', start_timeout = 120.0, strategy = dedicated, target_cpu = 70.0, timeout = 11.0, warm_up = 5]
in defaults, functions.plain: [auth = api_key, concurrency = 3, cpu = 0.5, cpu_request = 0.25, env.DEBUG = text, environment = science, 'handler = plain.py:handler', idle_timeout = 5400.0, keep_instances
    = 4, max_instances = 9, max_queue = 7, memory = 100000000, min_instances = 1, network = none, pause_after = 0.5, placement = pack, retries = 6, scale_at = 2, scale_down_after = 45.0, 'secrets = [''A'',
    ''B'', ''C'', ''D'']', start_timeout = 120.0, strategy = dedicated, target_cpu = 70.0, timeout = 11.0, warm_up = 5]
more defaults, environments.python: [is_confined = True, learn_preload = True, memory = 268435456, pool_size = 2, runtime = python]
more defaults, functions.command: [auth = none, 'command = [''cat'']', concurrency = 1, environment = python, idle_timeout = 600.0, keep_instances = 0, max_calls = 8, max_instances = 16, max_queue = 1000,
  memory = 268435456, min_instances = 0, network = outbound, placement = pack, prestart = True, retries = 0, start_timeout = 120.0, strategy = pool, timeout = 60.0, warm_up = 0]
more defaults, functions.plain: [auth = none, concurrency = 1, environment = python, 'handler = plain.py:handler', idle_timeout = 600.0, keep_instances = 0, max_calls = 8, max_instances = 16, max_queue
    = 1000, memory = 268435456, min_instances = 0, network = outbound, placement = pack, retries = 0, start_timeout = 120.0, strategy = pool, timeout = 60.0, warm_up = 0]
set, environments.python: [is_confined = True, learn_preload = True, memory = 268435456, pool_size = 2, runtime = python]
set, environments.science: [cpu = 2.0, 'image = example.test/python:1', is_confined = True, learn_preload = False, memory = 1073741824, pool_size = 3, 'preload = [''json'']', runtime = python, 'writable
    = [''/data'']']
set, environments.scripts: [is_confined = True, learn_preload = True, memory = 268435456, pool_size = 2, runtime = node]
set, environments.system: [is_confined = True, learn_preload = True, memory = 268435456, pool_size = 2, python = /usr/bin/python3, runtime = python]
set, functions.app: ['app = site.py:app', auth = none, concurrency = 1, environment = python, idle_timeout = 600.0, keep_instances = 0, max_instances = 16, max_queue = 1000, memory = 268435456, min_instances
    = 0, network = outbound, placement = pack, retries = 0, schedule.cron = 30 6 * * mon-fri, schedule.timezone = Europe/Berlin, start_timeout = 120.0, strategy = pool, timeout = 60.0, warm_up = 0]
set, functions.command: [auth = none, 'command = [''cat'']', concurrency = 1, environment = python, idle_timeout = 600.0, keep_instances = 0, max_instances = 16, max_queue = 1000, memory = 268435456, min_instances
    = 0, network = outbound, placement = spread, prestart = True, retries = 0, schedule.cron = 0 * * * *, schedule.timezone = UTC, start_timeout = 120.0, strategy = pool, timeout = 60.0, warm_up = 0]
set, functions.handler: [auth = none, concurrency = 1, environment = python, 'handler = plain.py:handler', idle_timeout = auto, keep_instances = 0, max_calls = 8, max_instances = 16, max_queue = 1000, memory
    = 268435456, min_instances = 0, network = outbound, placement = pack, retries = 0, route = /api/hello, start_timeout = 120.0, strategy = pool, timeout = 60.0, warm_up = 0]
set, functions.image: ['args = [''a'']', auth = none, concurrency = 100, idle_timeout = 600.0, 'image = example.test/tool:1', keep_instances = 0, max_instances = 16, max_queue = 1000, memory = 268435456,
  min_instances = 0, network = outbound, placement = pack, port = 8000, retries = 0, start_timeout = 120.0, strategy = pool, timeout = 60.0, warm_up = 0, 'writable = [''/data'']']
set, functions.plain: [auth = api_key, concurrency = 3, cpu = 0.5, cpu_request = 0.25, env.DEBUG = text, environment = science, 'handler = plain.py:handler', idle_timeout = 5400.0, keep_instances = 4, max_instances
    = 9, max_queue = 7, memory = 100000000, min_instances = 1, network = none, pause_after = 0.5, placement = pack, retries = 6, scale_at = 2, scale_down_after = 45.0, 'secrets = [''A'', ''B'', ''C'', ''D'']',
  start_timeout = 120.0, strategy = dedicated, target_cpu = 70.0, timeout = 11.0, warm_up = 5]
set, functions.server: [auth = none, 'command = [''cat'']', concurrency = 100, environment = python, idle_timeout = 600.0, keep_instances = 0, max_instances = 16, max_queue = 1000, memory = 268435456, min_instances
    = 0, network = outbound, placement = pack, port = auto, retries = 0, start_timeout = 120.0, strategy = pool, timeout = 60.0, warm_up = 0]
unset, environments.node: [is_confined = True, learn_preload = True, memory = 268435456, pool_size = 2, runtime = node]
unset, environments.python: [is_confined = True, learn_preload = True, memory = 268435456, pool_size = 2, runtime = python]
unset, functions.plain: [auth = none, concurrency = 1, environment = python, 'handler = plain.py:handler', idle_timeout = 600.0, keep_instances = 0, max_instances = 16, max_queue = 1000, memory = 268435456,
  min_instances = 0, network = outbound, placement = pack, retries = 0, start_timeout = 120.0, strategy = pool, timeout = 60.0, warm_up = 0]
unset, functions.script: [auth = none, concurrency = 100, environment = node, 'handler = script.js:handler', idle_timeout = 600.0, keep_instances = 0, max_instances = 16, max_queue = 1000, memory = 268435456,
  min_instances = 0, network = outbound, placement = pack, retries = 0, start_timeout = 120.0, strategy = pool, timeout = 60.0, warm_up = 0]
unset, functions.waiting: [auth = none, concurrency = 100, environment = python, 'handler = waiting.py:handler', idle_timeout = 600.0, keep_instances = 0, max_instances = 16, max_queue = 1000, memory =
    268435456, min_instances = 0, network = outbound, placement = pack, retries = 0, start_timeout = 120.0, strategy = pool, timeout = 60.0, warm_up = 0]
