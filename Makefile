# Every target sets up what it needs in .venv. Python 3.11+, make and a C compiler are enough.
PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
COMPILED := $(wildcard */*.pyx */*.pxd */*.h)
SOURCES := $(shell find cache encodings tiers -name '*.py' -o -name '*.pyi')

.PHONY: test demo bench lint build clean

test: lint
	$(BIN)/pytest -q -n 2

demo: build
	$(BIN)/python examples/demo.py

# For example: make bench ARGS="speed memory --quick". ARGS=--help lists the rest.
bench: build .venv/peers
	$(BIN)/python -m benchmarks $(ARGS)

lint: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(filter-out %.h,$(COMPILED))
	MYPYPATH=$$(echo build/__editable__.*) $(BIN)/mypy -p spillcache
	MYPYPATH=$$(echo build/__editable__.*) $(BIN)/mypy benchmarks examples

build: .venv/built

.venv/tools: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade 'pip>=25.1'
	$(BIN)/pip install --quiet --group dev
	touch $@

.venv/peers: .venv/tools
	$(BIN)/pip install --quiet --group bench
	touch $@

.venv/built: .venv/tools setup.py $(COMPILED) $(SOURCES)
	@echo "Building spillcache (about a minute the first time)"
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

clean:
	rm -rf .venv build *.egg-info
