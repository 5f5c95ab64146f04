FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends libclang-dev libkrb5-dev libssl-dev
WORKDIR /src
COPY . .
RUN cargo build --release --locked --workspace --bins

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libgssapi-krb5-2 libssl3 \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --system --uid 10001 --create-home --home-dir /var/lib/ottla ottla
COPY --from=build /src/target/release/ottla-broker /src/target/release/ottla-gateway /src/target/release/ottla-migrator /usr/local/bin/
USER 10001
WORKDIR /var/lib/ottla
EXPOSE 9092
ENTRYPOINT ["ottla-broker"]
