# The server, the portable bundle that pods get their agent from, and what Porch's manifests run.
# BASE needs Python 3.11 or later, with pip.
ARG BASE=python:3.13-slim
FROM ${BASE}

COPY pyproject.toml README.md LICENSE /source/
COPY requirements/dev.txt /source/pins.txt
COPY src /source/src
RUN python3 -m pip install --no-cache-dir --constraint /source/pins.txt '/source[openwhisk,otel,porch]' \
    && hotplate bundle /opt/hotplate/bundle \
    && hotplate bundle --wrapper-server /home/nonroot/wrapper-server \
    && mkdir /home/nonroot/functions \
    && mkdir -m 1777 /state \
    && rm -r /source
COPY image/server image/grpc-health-probe image/config.yaml /home/nonroot/
COPY image/cp /usr/local/bin/

USER 65534:65534
WORKDIR /home/nonroot
ENV HOME=/tmp HOTPLATE_STATE_DIR=/state/hotplate
EXPOSE 8080 8081 9445
ENTRYPOINT ["hotplate"]
