version: 1.0
provider:
  name: openfaas
  gateway: http://127.0.0.1:8080
functions:
  resize:
    lang: python3-http
    handler: ./resize
    image: ${REGISTRY:-ghcr.io/example}/resize:0.3.1
    environment:
      quality: 080
      write_timeout: 5m
    secrets:
      - api-key
    constraints:
      - node.labels.zone == edge
    labels:
      com.openfaas.scale.min: 2
      com.openfaas.scale.max: 3
    annotations:
      topic: uploads
    limits:
      memory: 128Mi
      cpu: 500m
    requests:
      cpu: 100m
    readonly_root_filesystem: true
  digest:
    image: functions/alpine:latest
    namespace: staging
    fprocess: sha512sum
    skip_build: true
