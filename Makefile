export CGO_ENABLED := 0

# Runs a command with the pinned programs first on PATH, and the built binary in CAIRN.
WITH_TOOLS = PATH="$(CURDIR)/bin/tools:$$PATH" CAIRN="$(CURDIR)/bin/cairn" CAIRN_RELEASED="$(CURDIR)/bin/tools/cairn-released"
UNIT_PACKAGES := ./agent/... ./bootstrap/... ./cmd/... ./examples/...

.PHONY: cover test-race-unit test-upgrade test-race test-gitea chaos build install image push dist test-node test demo bench lint tools tools-cluster tools-gitea clean

build:
	go build -o bin/cairn ./cmd/cairn

install:
	go install ./cmd/cairn

# -count=1, because Go's test cache does not know that bin/cairn is an input.
test: build tools
	$(WITH_TOOLS) go test -count=1 -timeout 20m ./...

# The race detector needs a C compiler.
test-race-unit: build tools
	$(WITH_TOOLS) CGO_ENABLED=1 go test -race -count=1 -timeout 20m $(UNIT_PACKAGES)

# An agent that detects a race exits, which fails its end-to-end test.
test-race: tools
	CGO_ENABLED=1 go build -race -o bin/cairn-race ./cmd/cairn
	$(WITH_TOOLS) CAIRN="$(CURDIR)/bin/cairn-race" CGO_ENABLED=1 GORACE=halt_on_error=1 go test -race -p 1 -count=1 -timeout 40m ./...

# Reports the statement coverage of the product by all tests, including the runs of the built binary.
COVER_DIR := $(CURDIR)/bin/cover
COVER_PACKAGES := ./agent/...,./bootstrap/...,./cmd/...,./manifests/...
cover: tools
	rm -rf $(COVER_DIR) && mkdir -p $(COVER_DIR)
	go build -cover -coverpkg $(COVER_PACKAGES) -o bin/cairn-cover ./cmd/cairn
	$(WITH_TOOLS) CAIRN="$(CURDIR)/bin/cairn-cover" GOCOVERDIR=$(COVER_DIR) go test -count=1 -timeout 30m ./e2e
	$(WITH_TOOLS) go test -count=1 -timeout 20m -coverpkg $(COVER_PACKAGES) $(UNIT_PACKAGES) -args -test.gocoverdir=$(COVER_DIR)
	go tool covdata percent -i $(COVER_DIR)
	go tool covdata textfmt -i $(COVER_DIR) -o bin/cover.out
	@go tool cover -func bin/cover.out | tail -1

# Commit statuses and webhooks against a real Gitea, which needs micromamba on PATH.
test-gitea: build tools-cluster tools-gitea
	$(WITH_TOOLS) go test -count=1 -tags gitea ./agent/report/commitstatus
	$(WITH_TOOLS) go test -count=1 -tags gitea -run Gitea ./e2e

# The released agent installs releases, and then the built one takes its place.
test-upgrade: build tools-cluster
	@e2e/tools/install cairn-released
	$(WITH_TOOLS) go test -count=1 -tags upgrade -run UpgradeFromTheReleasedAgent ./e2e

# exec, not `go run`, so that the demo itself gets signals and gives the exit code.
demo: build tools-cluster
	go build -o bin/demo ./e2e/demo
	@$(WITH_TOOLS) exec bin/demo

# `make bench ARGS=-h` lists what can be chosen. CAIRN names another binary to measure.
bench: $(if $(CAIRN),,build) tools
	go build -o bin/bench ./e2e/bench
	@$(WITH_TOOLS) $(if $(CAIRN),CAIRN="$(CAIRN)") exec bin/bench $(ARGS)

FAULTS ?= 500
SEED ?= 1
chaos: build tools
	$(WITH_TOOLS) go test -count=1 -timeout 60m -v -run Chaos ./e2e -faults $(FAULTS) -seed $(SEED)

lint:
	@e2e/tools/install golangci-lint
	go vet ./...
	bin/tools/golangci-lint run --allow-serial-runners ./...

.PHONY: generate check-generated
API_DIR := agent/api/v1alpha1
# Writes the deepcopy methods and the CRDs of the API types below the directory $(1).
CONTROLLER_GEN = bin/tools/controller-gen object crd paths=./$(API_DIR) output:object:dir=$(1) output:crd:dir=$(1)/crds

generate:
	@e2e/tools/install controller-gen
	$(call CONTROLLER_GEN,$(API_DIR))

# Fails if `make generate` would change a file.
check-generated:
	@e2e/tools/install controller-gen
	@rm -rf bin/_generated
	$(call CONTROLLER_GEN,bin/_generated)
	@diff -u $(API_DIR)/zz_generated.deepcopy.go bin/_generated/zz_generated.deepcopy.go && \
		diff -ru $(API_DIR)/crds bin/_generated/crds || \
		{ echo 'The generated files in $(API_DIR) are out of date. Run `make generate`.' >&2; exit 1; }

tools: tools-cluster
	@e2e/tools/install helm4 helmfile

# What the demo needs.
tools-cluster:
	@e2e/tools/install etcd kubernetes helm sops

tools-gitea:
	@e2e/tools/install gitea

# As root on Linux, after e2e/node/install.
test-node: build tools-cluster
	@e2e/tools/install node cairn-released
	go build -o bin/dist ./cmd/dist
	$(WITH_TOOLS) DIST="$(CURDIR)/bin/dist" go test -count=1 -timeout 20m -tags node -v ./e2e/node

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo development)

image push dist:
	go run ./cmd/dist -version '$(VERSION)' $@ '$(IMAGE)'

clean:
	rm -rf bin dist
