version: v2
plugins:
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go]
    out: proto
    opt: paths=source_relative
  - local: [go, tool, -modfile=tools/proto/go.mod, protoc-gen-go-grpc]
    out: proto
    opt: paths=source_relative
