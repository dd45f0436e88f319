VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PACKAGES ?= ./...
# docs/benchmarks.md says what each needs.
BENCHMARKS := $(addprefix bench-,work proxy routing apps releases replicas async cores isolation jobs loops scale shares state)

.PHONY: build demo test test-short lint proto dist chaos $(BENCHMARKS) bench-sim clean

# grpcnotrace leaves out Go's templates, which would keep the linker from dropping
# unused methods: about 3 MB of a node's memory.
build:
	CGO_ENABLED=0 go build -trimpath -tags grpcnotrace -ldflags '-X main.version=$(VERSION)' -o bin/dunlin ./cmd/dunlin

demo: build
	bin/dunlin demo $(ARGS)

test:
	go test -p 2 -timeout 20m $(TESTFLAGS) $(PACKAGES)

# For the edit loop: it leaves out the slow tests, and Docker, the browser and faults.
test-short:
	go test -short $(TESTFLAGS) $(PACKAGES)

lint:
	go tool -modfile=tools/lint/go.mod golangci-lint run $(LINTFLAGS) $(PACKAGES)

proto:
	go tool -modfile=tools/proto/go.mod buf lint
	go tool -modfile=tools/proto/go.mod buf generate

dist:
	VERSION=$(VERSION) deploy/dist.sh $(ARGS)

chaos:
	go run ./test/chaos -hosts 5 -duration 20m $(ARGS)

$(BENCHMARKS): bench-%: build
	go run ./test/bench $* $(ARGS)

# Redraws the plot in docs/benchmarks.md.
bench-sim: build
	bin/dunlin sim requests test/scenarios/*.json --seeds 3 --tune full --svg docs/on-time.svg \
		--policy learn,prequal,power-of-n,sarsa,local,central,omniscient $(ARGS)

clean:
	rm -rf bin dist out
