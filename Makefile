PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --dist worksteal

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
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .

demo: $(BIN)/opwatch
	$(BIN)/opwatch demo

test: setup
	$(PYTEST) -m "not slow"

test-slow: setup
	$(PYTEST) -m slow

test-all: setup
	$(PYTEST)

surface: setup
	PYTHONPATH=tests $(BIN)/python -m support.surface.record

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
