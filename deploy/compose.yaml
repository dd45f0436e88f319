# Three nodes, of which n2 and n3 have a function. n1 has none, so it forwards.
#
#   deploy/dist.sh linux-amd64
#   docker compose -f deploy/compose.yaml up -d --build
#   curl -i http://127.0.0.1:8080/function/echo
#   docker compose -f deploy/compose.yaml exec n1 dunlin peers
#   docker compose -f deploy/compose.yaml down -v

x-dunlin: &dunlin
  image: dunlin
  build:
    context: ../dist
    dockerfile: ../deploy/Dockerfile
    args: {TARGET: "${DUNLIN_TARGET:-linux-amd64}"}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-node: &node
  <<: *dunlin
  # The name resolves to every node.
  networks: {default: {aliases: [nodes]}}
  stop_grace_period: 1h # A node leaves as soon as its calls have ended.

services:
  # The nodes share the volume "key", in which the first to start makes one.
  n1:
    <<: *node
    command: [node, --name, n1, --join, nodes]
    volumes: ["key:/etc/dunlin", "n1:/var/lib/dunlin"]
    ports: ["127.0.0.1:${DUNLIN_GATEWAY_PORT:-8080}:8080", "127.0.0.1:${DUNLIN_UI_PORT:-9080}:9080"]
  n2:
    <<: *node
    command: [node, --name, n2, --join, nodes, --config, /etc/node.yaml]
    volumes: ["key:/etc/dunlin", "n2:/var/lib/dunlin", "./compose-node.yaml:/etc/node.yaml:ro"]
  n3:
    <<: *node
    command: [node, --name, n3, --join, nodes, --config, /etc/node.yaml]
    volumes: ["key:/etc/dunlin", "n3:/var/lib/dunlin", "./compose-node.yaml:/etc/node.yaml:ro"]

  # Each function listens on its node's loopback.
  echo2:
    <<: *dunlin
    command: [sample, echo]
    network_mode: service:n2
  echo3:
    <<: *dunlin
    command: [sample, echo]
    network_mode: service:n3

volumes: {key: {}, n1: {}, n2: {}, n3: {}}
