functions:
  # Serves this folder: curl localhost:8080/fn/files/index.html
  files:
    command: [sh, -c, 'exec python3 -m http.server --bind 127.0.0.1 "$PORT"']
    port: auto
