version: v2
plugins:
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go]
    out: .
    opt: module=github.com/dunlin-faas/dunlin
  - local: [go, tool, -modfile=tools/proto/go.mod, protoc-gen-go-grpc]
    out: .
    opt: module=github.com/dunlin-faas/dunlin
