VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)

.PHONY: build demo test lint proto bench-proxy bench-routing bench-sim clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/dunlin ./cmd/dunlin

demo: build
	bin/dunlin demo $(ARGS)

test:
	go test $(TESTFLAGS) ./...

lint:
	go tool -modfile=tools/lint/go.mod golangci-lint run ./...

proto:
	go tool -modfile=tools/proto/go.mod buf lint
	go tool -modfile=tools/proto/go.mod buf generate

# These need Debian's haproxy, nginx-light and wrk; see docs/benchmarks.md.
bench-proxy: build
	go run ./test/bench proxy $(ARGS)

bench-routing: build
	go run ./test/bench routing $(ARGS)

clean:
	rm -rf bin out
