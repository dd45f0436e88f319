VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)

.PHONY: build demo test lint proto bench-proxy bench-routing bench-apps bench-async bench-cores bench-jobs bench-loops bench-shares bench-sim clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/dunlin ./cmd/dunlin

demo: build
	bin/dunlin demo $(ARGS)

test:
	go test -p 2 -timeout 20m $(TESTFLAGS) ./...

lint:
	go tool -modfile=tools/lint/go.mod golangci-lint run ./...

proto:
	go tool -modfile=tools/proto/go.mod buf lint
	go tool -modfile=tools/proto/go.mod buf generate

# The first two need Debian's haproxy, nginx-light and wrk; see docs/benchmarks.md.
bench-proxy: build
	go run ./test/bench proxy $(ARGS)

bench-routing: build
	go run ./test/bench routing $(ARGS)

bench-apps bench-async bench-cores bench-jobs bench-loops bench-shares: bench-%: build
	go run ./test/bench $* $(ARGS)

# Redraws the plot in docs/benchmarks.md. It takes about a quarter of an hour.
bench-sim: build
	bin/dunlin sim requests test/scenarios/*.json --seeds 3 --tune full --svg docs/on-time.svg \
		--policy learn,prequal,power-of-n,sarsa,local,central,omniscient $(ARGS)

clean:
	rm -rf bin out
