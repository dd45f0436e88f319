# CGO_ENABLED=0 GOOS=linux go build -o hello . && docker build -t dunlin-hello:1 .
# dunlin deploy app.yaml
# curl http://127.0.0.1:8080/function/hello
# For nodes on other machines, push the image to a registry and name it here.
app: image
functions:
  - name: hello
    image: dunlin-hello:1
    replicas: {min: 1, max: 2}
    memory: 32MiB
    idempotent: true
