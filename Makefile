BIN := .venv/bin
CARGO := --manifest-path core/native/Cargo.toml
NATIVE := $(shell find core/native/src core/native/proofs -type f) core/native/Cargo.toml core/native/Cargo.lock
export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.tools/rust/bin:$(HOME)/.cargo/bin:$(PATH)

.PHONY: help setup typescript demo test test-fast test-lengthy test-integration test-firefox test-slow chaos fuzz test-cluster loadtest image sgx-image sgx-sign sgx-measurement chart docs lint check-platforms format bench wheel test-install proto lock clean

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 18

setup: .venv/built ## Install Python, the dependencies and the Rust module into .venv; PYTHON= picks the interpreter

.venv/installed: requirements.txt
	scripts/system-packages
	@# A venv that is left half made would pass for a whole one next time.
	@test -x $(BIN)/python || { python="$(or $(PYTHON),$$(scripts/find-python))" && "$$python" -m venv .venv; } || { rm -rf .venv; exit 1; }
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --require-hashes -r requirements.txt
	@touch $@

.venv/built: .venv/installed pyproject.toml $(NATIVE)
	@echo "Building the Rust module, which takes a few minutes the first time"
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --no-build-isolation --reinstall --editable .
	$(BIN)/python -m compileall -q -x /target/ core clients services
	@touch $@

NPM := clients/console/node_modules/.package-lock.json

$(NPM): clients/console/package-lock.json
	npm ci --silent --ignore-scripts --prefix clients/console

TYPESCRIPT := clients/typescript/dist/index.js

clients/typescript/node_modules/.package-lock.json: clients/typescript/package-lock.json
	npm ci --silent --ignore-scripts --prefix clients/typescript

$(TYPESCRIPT): clients/typescript/node_modules/.package-lock.json $(NATIVE) core/native/wasm/src/lib.rs $(wildcard $(addprefix clients/typescript/,package.json src/* test/*))
	scripts/wasm
	npm run --silent --prefix clients/typescript build

typescript: $(TYPESCRIPT) ## Build the TypeScript client, and pack it into clients/typescript/build/
	cd clients/typescript && npm pack --silent --pack-destination build

demo: setup ## Run a three-party study on synthetic files, step by step
	@$(BIN)/cipherpool demo

test: setup ## Run the tests, less the lengthy ones
	$(BIN)/pytest -n 2 --dist loadfile -m "not lengthy"

test-fast: setup ## Run the tests that start no server, play no whole study and draw no random ones
	$(BIN)/pytest -n 2 --dist worksteal -m "not lengthy" -k "not random" $(addprefix tests/,plan tables crypto runtime upgrade/test_digests.py)

test-lengthy: setup ## Run the tests that take five seconds or more each, among them the upgrade from each release
	$(BIN)/pytest -n 2 --dist worksteal -m lengthy

test-integration: setup $(NPM) $(TYPESCRIPT) ## Run the service tests on real PostgreSQL and Redis, with a short fault test
	scripts/backends
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder --integration --durations 15 \
		tests/integration $(addprefix tests/services/test_,$(addsuffix .py,job_store collection login))

# Playwright 1.66 sends a WebDriver BiDi command that Firefox 157 does not have, so this uses an earlier one.
test-firefox: setup $(NPM) ## Run the console's tests in Firefox, which FIREFOX= names if it is not on PATH
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target .tools/playwright 'playwright~=1.62.0'
	PYTHONPATH=.tools/playwright FIREFOX=$(or $(FIREFOX),firefox) \
		$(BIN)/pytest -n 2 --dist loadfile --integration tests/integration/console

test-slow: setup ## Run studies under prefhe-aes at full security, through a crash: 15 minutes, 10 GB of memory
	$(BIN)/pytest -s --slow tests/slow

chaos: setup ## Run the fault test at length; FAULTS=200 and SEED=0 by default
	scripts/backends
	$(BIN)/pytest -s --integration --faults $(or $(FAULTS),200) --seed $(or $(SEED),0) tests/integration/test_chaos.py

.venv/fuzzers: .venv/installed fuzz/requirements.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --require-hashes -r fuzz/requirements.txt
	cargo install --quiet --locked --debug --root .venv cargo-fuzz@0.13.2
	@touch $@

fuzz: setup .venv/fuzzers ## Fuzz each parser for FUZZ_SECONDS=30; FUZZ=name picks some, and FINDING=file replays one
	PYTHONPATH=tests $(BIN)/python -m fuzz $(or $(FINDING),$(or $(FUZZ_SECONDS),30) $(FUZZ))

test-cluster: setup ## Test the chart on the cluster that KUBECONFIG names, which must be able to run IMAGE
	$(BIN)/pytest -x -n 2 --dist loadfile --durations 15 --cluster tests/cluster

loadtest: setup ## Run Locust against loopback, and write HTML reports into loadtest/reports/; LOAD=--help lists options
	scripts/backends
	$(BIN)/python -m loadtest $(LOAD)

image: ## Build the image, as IMAGE, with docker, podman or buildah
	scripts/image

SGX_IMAGE ?= localhost/cipherpool-sgx:dev
SGX_KEY ?= $(HOME)/.config/gramine/enclave-key.pem

sgx-image: ## Build and sign the key server's enclave image, as SGX_IMAGE, with the key SGX_KEY; it takes BASE, BUILD_BASE and SIZE
	$(or $(BUILDER),docker) build --platform linux/amd64 --secret id=key,src=$(SGX_KEY) -f deploy/sgx/Dockerfile -t $(SGX_IMAGE) \
		$(foreach name,BASE BUILD_BASE SIZE,$(if $($(name)),--build-arg $(name)=$($(name)))) .

sgx-sign: setup ## Sign an enclave of this checkout into build/sgx/, with the Gramine that is installed here
	$(BIN)/python deploy/sgx/manifest.py build/sgx/keyserver.manifest $(if $(SIZE),--size $(SIZE))
	gramine-sgx-sign --key $(SGX_KEY) --manifest build/sgx/keyserver.manifest --output build/sgx/keyserver.manifest.sgx

sgx-measurement: ## Print MRENCLAVE: of SGX_IMAGE, or with LOCAL=1, of what sgx-sign made
	@$(if $(LOCAL),gramine-sgx-sigstruct-view build/sgx/keyserver.sig,$(or $(BUILDER),docker) run --rm --entrypoint gramine-sgx-sigstruct-view $(SGX_IMAGE) keyserver.sig) | sed -n 's/^ *mr_enclave: //p' | grep .

chart: setup ## Regenerate the chart's README and schema from its values
	$(BIN)/python -m deploy.chart_docs

docs: setup ## Build the manual as a site, into build/site/
	$(BIN)/mkdocs build

lint: setup $(NPM) clients/typescript/node_modules/.package-lock.json ## Run ruff, mypy, the import rules, ESLint, tsc, rustfmt and clippy
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	cd clients/console && node_modules/.bin/eslint .
	npm run --silent --prefix clients/typescript lint
	cargo fmt --all $(CARGO) --check
	cargo clippy $(CARGO) --locked --workspace --all-targets --features libfuzzer-sys -- -D warnings

check-platforms: setup ## Check the Rust and the types for Windows and macOS, the release workflow and the Compose file
	scripts/check-platforms

format: setup ## Format the Python and the Rust
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .
	cargo fmt --all $(CARGO)

.venv/peers: .venv/installed bench/requirements.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --require-hashes -r bench/requirements.txt
	@touch $@

.tools/released/.venv/built:
	mkdir -p .tools/released
	git archive d4f9773 | tar -x -C .tools/released
	$(MAKE) -C .tools/released setup

bench: setup .venv/peers .tools/released/.venv/built $(TYPESCRIPT) ## Run the benchmarks, each beside its peer; BENCH=name picks some
	scripts/backends
	$(BIN)/python -m bench $(BENCH)

wheel: setup ## Build a wheel into dist/
	rm -rf build dist
	$(BIN)/uv build --quiet --python $(BIN)/python --wheel

test-install: wheel ## Run the demo from the wheel, and from a git install of HEAD, outside the checkout
	scripts/test-install

proto: setup ## Regenerate the Python side of proto/
	$(BIN)/python -m grpc_tools.protoc -Icipherpool_core/api=proto/cipherpool/v1 --python_out=core proto/cipherpool/v1/gateway.proto

lock: ## Pin the dependencies of pyproject.toml in requirements.txt, and in those of bench/ and fuzz/
	uv pip compile --quiet --universal --generate-hashes --no-header --python-version 3.10 \
		--extra pandas --group dev pyproject.toml -o requirements.txt
	uv pip compile --quiet --universal --generate-hashes --no-header --python-version 3.10 \
		--extra bench pyproject.toml --constraint requirements.txt -o bench/requirements.txt
	uv pip compile --quiet --universal --generate-hashes --no-header --python-version 3.10 \
		--group fuzz -o fuzz/requirements.txt

clean: ## Remove all that make has built or installed
	rm -rf .venv .tools build dist core/native/target core/cipherpool_core/*.so *.egg-info clients/typescript/build clients/typescript/dist
