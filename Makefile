# Every target sets up what it needs in .venv. Python 3.11+, make and a C compiler are enough.
PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH):$(CURDIR)/build/valkey/bin
# The tests start hundreds of interpreters, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
COMPILED := $(shell find cache encodings tiers tools -name '*.pyx' -o -name '*.pxd' -o -name '*.h')
SOURCES := $(shell find cache encodings tiers tools -name '*.py' -o -name '*.pyi')
# A stub leaves out what only compiled code uses.
STUBBED := $(subst /,.,$(patsubst %.pyi,spillcache/%,$(filter %.pyi,$(SOURCES:cache/%=%))))

.PHONY: test quick all-tests quick-tests integration torture fuzz sanitize dist-check demo bench lint build valkey clean
.PHONY: core portable macos arm64 large-pages

# The linters run beside the tests. Both run to their end, and either one can fail the target.
test: build
	@$(MAKE) --no-print-directory --jobs=2 --keep-going lint all-tests

quick: build
	@$(MAKE) --no-print-directory --jobs=2 --keep-going lint quick-tests

# Three workers, since many tests wait for a server, a sync or a timeout.
all-tests: build valkey
	$(BIN)/python -m tests.kills.variants faults
	$(BIN)/pytest -q -n 3 --dist worksteal --ignore tests/integration -m 'not integration' $(ARGS)

# The tests that need no server, no web framework and no long wait.
QUICK := $(addprefix tests/,encodings format release tiers tools/cli cache/api cache/backend \
	cache/recipes cache/test_async_cache.py cache/test_settings.py cache/local/test_calls.py \
	cache/local/test_opening.py cache/local/test_streams.py cache/local/engine/test_commit.py \
	cache/local/types/test_calls.py cache/local/types/test_hash_encodings.py \
	kills/test_integrity.py kills/test_lost_transactions.py kills/test_stopped_peers.py \
	test_docstrings.py test_docs_links.py)
quick-tests: build
	$(BIN)/pytest -q -n 2 --dist worksteal -k 'not server and not cluster' $(QUICK)

# The tests with other projects' libraries and servers, which take a while to install.
integration: build valkey .venv/integration
	$(BIN)/pytest -q -n 3 --dist worksteal tests/integration $(ARGS)
	$(BIN)/pytest -q -n 3 --dist worksteal -m integration tests/cache $(ARGS)

# The engine's own tests, which need no server and nothing that only Linux has.
CORE := -k 'not server and not cluster' $(addprefix tests/,encodings format cache/api cache/backend \
	cache/local kills power tiers)
core: build
	ulimit -n 4096 && $(BIN)/pytest -q -n 3 --dist worksteal $(or $(ARGS),$(CORE))

# The same on Linux, with the forms that macOS gets in place of Linux's own.
portable: build
	$(BIN)/python -m tests.kills.variants portable
	PYTHONPATH=$(CURDIR)/build/portable $(BIN)/pytest -q -n 3 --dist worksteal $(or $(ARGS),$(CORE))

# Compiles for macOS, and runs nothing.
macos: build .venv/cross
	$(BIN)/python -m tests.other_machines macos

# Under QEMU, which is slow, so with fewer tests. PAGE_SIZE=16384 imitates larger pages there.
EMULATED := -k 'not server and not cluster' $(addprefix tests/,format cache/api/test_values.py \
	cache/local/test_calls.py cache/local/engine/test_commit.py cache/local/engine/test_limits.py \
	cache/local/test_state_machine.py cache/local/types/test_calls.py kills/test_histories.py)
arm64: build .venv/cross
	$(BIN)/python -m tests.other_machines arm64 $(or $(PAGE_SIZE),4096) -q -n 2 \
	$(or $(ARGS),$(EMULATED))

# The engine's tests on this processor, with the larger pages that many ARM64 machines have.
large-pages: build
	$(BIN)/python -m tests.other_machines large-pages $(or $(PAGE_SIZE),65536) -q -n 3 \
	--dist worksteal $(or $(ARGS),$(CORE))

# The long forms of the fault tests: 5,000 kills, a large cache, and 5,000 simulated power losses.
torture: build
	$(BIN)/python -m tests.kills.torture
	EVERY_CHANGE=1 $(BIN)/pytest -q tests/kills/test_kills.py -k before_any_change
	$(BIN)/python -m tests.kills.large
	$(BIN)/python -m tests.power.torture

# Forged files and payloads, and then the server's parser and commands. With ARGS, only the first.
fuzz: build
	$(BIN)/python -m tests.fuzz $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m tests.tools.server.fuzzing)

# Installs the sdist and the last commit outside the checkout, with each extra. For example:
# make dist-check PYTHONS="python3.11 python3.12 python3.13"
dist-check: build
	$(BIN)/python -m tests.release.installing $(or $(PYTHONS),$(BIN)/python)

# The tests under AddressSanitizer and UBSan, with gcc on Linux. Python never frees all it has,
# so leaks are not looked for. The crash points have a build of their own, and greenlets copy
# their stacks, which AddressSanitizer takes for an overflow.
SANITIZED := $(addprefix tests/,encodings cache/api cache/local fuzz kills power tools/server \
	cache/remote/near/test_invalidation_table.py)
sanitize: build valkey
	$(BIN)/python -m tests.kills.variants sanitized
	PYTHONPATH=$(CURDIR)/build/sanitized PYTHONMALLOC=malloc \
	LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) UBSAN_OPTIONS=print_stacktrace=1 \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:quarantine_size_mb=32 \
	$(BIN)/pytest -q --capture=sys --timeout=1200 --ignore tests/kills/test_crash_points.py \
	--ignore tests/kills/test_gevent.py -k 'not greenlets' $(or $(ARGS),$(SANITIZED))

demo: build
	$(BIN)/python examples/demo.py

# For example: make bench ARGS="speed memory --quick". ARGS=--help lists the rest.
bench: build valkey .venv/peers
	$(BIN)/python -m compileall -q build/__editable__.*
	$(BIN)/python -m benchmarks $(ARGS)

lint: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(filter-out %.h,$(COMPILED))
	MYPYPATH=$$(echo build/__editable__.*) $(BIN)/mypy -p spillcache
	MYPYPATH=$$(echo build/__editable__.*) $(BIN)/mypy benchmarks examples
	MYPYPATH=$$(echo build/__editable__.*) $(BIN)/stubtest --ignore-missing-stub \
	--ignore-disjoint-bases --mypy-config-file tests/release/stubtest.ini $(STUBBED)

build: .venv/built

valkey:
	@sh tests/fetch_valkey.sh $(CURDIR)/build/valkey

.venv/tools: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade 'pip>=25.3'
	$(BIN)/pip install --quiet --group dev
	touch $@

.venv/peers: .venv/tools
	$(BIN)/pip install --quiet --group bench
	touch $@

.venv/cross: .venv/tools
	$(BIN)/pip install --quiet --group cross
	touch $@

.venv/integration: .venv/tools
	$(BIN)/pip install --quiet --group integration
	touch $@

.venv/built: .venv/tools setup.py $(COMPILED) $(SOURCES)
	@echo "Building spillcache (a minute or two the first time)"
	@rm -rf build/__editable__.*  # an earlier version's folder would stay beside the new one
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

clean:
	rm -rf .venv build *.egg-info
