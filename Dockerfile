# One image with both programs. See docs/development/building.md.
ARG BUILDER=docker.io/library/rust:1.95-bookworm
ARG BASE=docker.io/library/debian:bookworm-slim

FROM $BUILDER AS build
RUN apt-get update && apt-get install -y --no-install-recommends npm patchelf
WORKDIR /src
COPY . .
RUN deploy/package --only tar --out /packages \
    && mkdir /tree && tar -xzf /packages/*.tar.gz -C /tree --strip-components=1 \
    && deploy/image/make-launcher /tree

FROM $BASE
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 gpuledger \
    && useradd --uid 65532 --gid 65532 --no-log-init --home-dir /var/lib/gpuledger gpuledger \
    && install -d -o gpuledger -g gpuledger -m 700 /var/lib/gpuledger
COPY --from=build /tree /usr/local
# So that the ledger is /var/lib/gpuledger for every user. GKE mounts the driver's library in /usr/local/nvidia.
ENV XDG_STATE_HOME=/var/lib LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 65532:65532
EXPOSE 9400 9410
CMD ["gpuledger", "--help"]
