# From the root of the repository: docker build -f deploy/Dockerfile -t reseat:0.1.0 .
FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --profile dist -p reseat -p reseat-actuator -p reseat-decider
# Upstream's chart runs /bin/descheduler.
RUN install -s -D -t /out target/dist/reseat target/dist/reseat-actuator target/dist/reseat-decider \
    && ln -s reseat-actuator /out/descheduler

FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /out/ /bin/
USER 1000
ENTRYPOINT ["/bin/descheduler"]
