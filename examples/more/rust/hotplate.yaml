functions:
  reverse:
    build: cargo build --release
    command: target/release/reverse
    port: auto
