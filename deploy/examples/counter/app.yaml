# dunlin deploy app.yaml
# curl http://127.0.0.1:8080/function/counter
# The count is saved before each reply, so it outlasts a move, a crash and, with
# three nodes, the loss of one.
app: counter
functions:
  - name: counter
    command: [python3, -u, counter.py]
    files: .
    stateful: true
    replicas: {min: 1, max: 1}
    memory: 64MiB
