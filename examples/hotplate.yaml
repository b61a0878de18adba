defaults:
  timeout: 30s

functions:
  hello:
    handler: hello.py:handler

  csv-summary:
    handler: csv_summary.py:handler

  countdown:
    handler: countdown.py:handler

  # It runs what callers send, so it gets little time, little memory and no network.
  query:
    handler: query.py:handler
    timeout: 2s
    memory: 64Mi
    network: none

  # Any program that reads stdin and writes stdout is a function.
  upper:
    command: [tr, a-z, A-Z]
    prestart: true
