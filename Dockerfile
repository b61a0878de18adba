# The server, the portable bundle that pods get their agent from, and what Porch's manifests run.
# BASE needs Python 3.11 or later, with pip. NODE has Node.js in /usr/local, for the same C library.
# A BASE without a NODE gets no Node.js added, so that its build pulls no other image.
ARG BASE
ARG NODE=${BASE:-node:22-slim}

FROM ${NODE} AS node
RUN mkdir -p /node/bin /node/lib/node_modules \
    && for part in bin/node bin/npm bin/npx lib/node_modules/npm; do \
        [ ! -e /usr/local/$part ] || cp -a /usr/local/$part /node/$part || exit; \
    done

FROM ${BASE:-python:3.13-slim}

COPY pyproject.toml README.md LICENSE /source/
COPY requirements/dev.txt /source/pins.txt
COPY src /source/src
RUN python3 -m pip install --no-cache-dir --constraint /source/pins.txt '/source[openwhisk,otel,porch,postgres]' \
    && hotplate bundle /opt/hotplate/bundle \
    && hotplate bundle --wrapper-server /home/nonroot/wrapper-server \
    && { echo "#!$(command -v python3) -IS"; cat /source/src/hotplate/guest/porch/probe.py; } >/grpc-health-probe \
    && chmod 755 /grpc-health-probe \
    && ln -s /grpc-health-probe /home/nonroot/ \
    && ln -s /home/nonroot/wrapper-server / \
    && mkdir /functions /home/nonroot/functions \
    && mkdir -m 1777 /state \
    && rm -r /source
# Porch has its files in /home/nonroot, and up to 1.5.6 in the root.
COPY image/server image/config.yaml /home/nonroot/
COPY image/server image/config.yaml /
COPY image/cp /usr/local/bin/
COPY image/health /opt/hotplate/
COPY --from=node /node /usr/local

USER 65534:65534
WORKDIR /home/nonroot
ENV HOME=/tmp HOTPLATE_STATE_DIR=/state/hotplate
EXPOSE 8080 8081 9445
VOLUME /state
HEALTHCHECK --interval=10s --timeout=5s --start-period=2m CMD ["python3", "-IS", "/opt/hotplate/health"]
ENTRYPOINT ["hotplate"]
