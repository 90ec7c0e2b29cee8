PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --dist worksteal
CORES := $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
# Slow tests often wait for a server or an agent, and one more worker keeps the cores busy.
SLOW_WORKERS := $(shell expr $(CORES) + 1)

# Without bytecode, each process of a test run would compile the product and the tests again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-slow test-all surface lint

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,opencl]"
	touch $@

# The demo needs none of the tests' tools, which take minutes to install.
$(BIN)/opwatch: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable .

demo: $(BIN)/opwatch
	$(BIN)/opwatch demo

test: setup
	$(PYTEST) --numprocesses $(CORES) -m "not slow"

test-slow: setup
	$(PYTEST) --numprocesses $(SLOW_WORKERS) -m slow

test-all: setup
	$(PYTEST) --numprocesses $(SLOW_WORKERS)

surface: setup
	PYTHONPATH=tests $(BIN)/python -m support.surface.record

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
