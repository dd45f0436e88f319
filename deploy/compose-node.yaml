# The settings of n2 and n3 in compose.yaml.
functions:
  - {name: echo, url: "http://127.0.0.1:9000", sla: 200ms, idempotent: true}
