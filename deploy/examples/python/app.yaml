# dunlin deploy app.yaml
# curl 'http://127.0.0.1:8080/function/greet?name=Ada'
app: python
functions:
  - name: greet
    command: [python3, -u, server.py] # -u, so that output reaches the log at once
    files: .
    replicas: {min: 0, max: 4} # none while idle; the first call starts one
    memory: 64MiB
    sla: 200ms
    idempotent: true
