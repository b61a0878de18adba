# The server, and the portable bundle that pods get their agent from.
# BASE needs Python 3.11 or later, with pip.
ARG BASE=python:3.13-slim
FROM ${BASE}

COPY pyproject.toml README.md LICENSE /source/
COPY requirements/dev.txt /source/pins.txt
COPY src /source/src
RUN python3 -m pip install --no-cache-dir --constraint /source/pins.txt /source \
    && hotplate bundle /opt/hotplate/bundle \
    && mkdir -m 1777 /state \
    && rm -r /source

USER 65534:65534
ENV HOME=/tmp HOTPLATE_STATE_DIR=/state/hotplate
EXPOSE 8080 8081
ENTRYPOINT ["hotplate"]
