# One server, whose sandboxes are containers beside its own. See docs/server/running.md.
name: hotplate

services:
  hotplate:
    image: ${HOTPLATE_IMAGE:?name hotplate's image in .env}
    command: [serve, /project, --host, 0.0.0.0, --backend, docker, --require-functions]
    # Flags go in this file, as variables like HOTPLATE_LOG_FORMAT=json.
    env_file: .env
    ports:
      - ${PUBLISH_AT:-127.0.0.1:8080}:8080
    volumes:
      - ./functions:/project:ro
      - state:/state
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    group_add:
      - ${DOCKER_GID:?put the group id of Docker's socket in .env}
    # Above --drain-timeout. Docker would kill the server, and its calls, after 10 seconds.
    stop_grace_period: 90s
    restart: unless-stopped

volumes:
  state:
