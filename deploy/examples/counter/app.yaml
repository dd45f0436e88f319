# dunlin deploy app.yaml
# curl http://127.0.0.1:8080/function/counter
# The count moves with the instance when it is migrated or its node is drained.
# It is held only in memory, so a crash loses it.
app: counter
functions:
  - name: counter
    command: [python3, -u, counter.py]
    files: .
    stateful: true
    replicas: {min: 1, max: 1}
    memory: 64MiB
