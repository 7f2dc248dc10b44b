# The same image as deploy/build-image makes. From the repository's root:
#   docker build -f deploy/Dockerfile -t REF .
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends clang libbpf-dev libpcap-dev busybox-static netbase jq
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p nodescope-agent -p nodescope-launcher \
    && deploy/stage-root target/release/nodescope-agent /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/nodescope-agent"]
