# From the repository's root:
#   docker build -f deploy/Dockerfile -t tokenmill:0.1.0 .
#   docker build -f deploy/Dockerfile -t vllm-router:0.1.17 --target router .

FROM python:3.11-slim-bookworm AS router
RUN pip install --no-cache-dir --only-binary :all: vllm-router==0.1.17
USER 65532:65532
EXPOSE 30000
ENTRYPOINT ["vllm-router"]

# Kernels are chosen at run time, so one image is at full speed on every x86-64 node.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY src src
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin tokenmill \
    && cp target/release/tokenmill /tokenmill

FROM debian:bookworm-slim AS worker
# Video needs --build-arg PACKAGES=ffmpeg.
ARG PACKAGES=""
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates $PACKAGES \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 /models
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/tokenmill/
COPY --from=build /tokenmill /usr/local/bin/tokenmill
ENV HF_HOME=/models TOKENMILL_HOST=0.0.0.0
USER 65532:65532
VOLUME /models
EXPOSE 8000
ENTRYPOINT ["tokenmill"]
CMD ["serve"]
