# dunlin deploy app.yaml
# curl -d 'hello there' http://127.0.0.1:8080/function/shout
app: shell
functions:
  - name: shout
    command: [./shout.sh]
    files: .
    mode: exec # one process a call: the body on stdin, the reply on stdout
    memory: 32MiB
    timeout: 5s
    idempotent: true
