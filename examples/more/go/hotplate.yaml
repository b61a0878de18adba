functions:
  greet:
    build: go build -o server .
    command: ./server
    port: auto
