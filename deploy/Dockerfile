# deploy/dist.sh linux-amd64 && docker build -f deploy/Dockerfile -t dunlin dist
#
# The image has no shell, so its node serves functions that are given as a url.
# For those given as a command, copy the binary into an image that has /bin/sh
# and whatever they need. An unprivileged container cannot isolate commands, so its
# node takes deployed ones only with DUNLIN_ISOLATION=off; see docs/isolation.md.

# There is no mkdir here, and the node's folders must be its user's.
FROM scratch AS folders
WORKDIR /empty

FROM scratch
# For another machine, give linux-arm64 or linux-armv7, and a matching --platform.
ARG TARGET=linux-amd64
COPY --from=folders --chown=65532:65532 /empty /etc/dunlin
COPY --from=folders --chown=65532:65532 /empty /var/lib/dunlin
COPY --from=folders --chown=65532:65532 /empty /tmp
COPY dunlin-${TARGET} /usr/bin/dunlin
USER 65532:65532
# The default key is then /etc/dunlin/cluster.key, for the node and for commands.
ENV XDG_CONFIG_HOME=/etc DUNLIN_DATA_DIR=/var/lib/dunlin DUNLIN_BIND=0.0.0.0 DUNLIN_CGROUPS=off
EXPOSE 8080 9080 7946 7946/udp 7947
ENTRYPOINT ["/usr/bin/dunlin"]
CMD ["node"]
