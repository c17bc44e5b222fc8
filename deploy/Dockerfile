# Build the two images from the top of the repository:
#   docker build --file deploy/Dockerfile --target prosecute --tag prosecute:0.1.0 .
#   docker build --file deploy/Dockerfile --target verifier --tag prosecute-verifier:0.1.0 .
ARG BASE=docker.io/library/debian:trixie-slim
ARG RUST=docker.io/library/rust:1.95-slim-trixie

FROM ${RUST} AS rust

FROM rust AS build
WORKDIR /src
COPY . .
RUN cargo build --profile dist --locked --package prosecute

# This image serves coordinators, workers and clients. Only clients need git.
FROM ${BASE} AS prosecute
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home prosecute
COPY --from=build /src/target/dist/prosecute /usr/local/bin/
USER 10001:10001
ENTRYPOINT ["prosecute"]

# This image serves verifiers. Sandboxed scripts see all of /usr, so install further tools there, in an image of your own:
# start FROM this image, switch to USER root, install, and switch back to USER 10001:10001.
FROM prosecute AS verifier
USER root
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        bubblewrap build-essential golang-go nodejs npm pkg-config python-is-python3 python3-dev python3-pip python3-venv \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
COPY --from=rust /usr/local/rustup /usr/local/rustup
COPY --from=rust /usr/local/cargo/bin /usr/local/bin
ENV RUSTUP_HOME=/usr/local/rustup
USER 10001:10001
