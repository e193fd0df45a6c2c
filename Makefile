SHELL := bash
PYTHON ?= python3
BIN := .venv/bin
# One thread for each process: the idle ones of torch would spin.
PARALLEL := OMP_NUM_THREADS=1 $(BIN)/pytest -n logical --maxprocesses 8 --dist loadfile

.PHONY: demo quick quick-data test lint bench

demo: .venv/.core
	$(BIN)/volgrid demo

quick: .venv/.quick
	$(PARALLEL) -m "not torch and not slow"

quick-data: .venv/.test
	$(PARALLEL) -m "not slow" tests/data

test: .venv/.test .venv/.panoptica
	$(PARALLEL)

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench .venv/.panoptica
	$(BIN)/pytest benchmarks --benchmark-quiet

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# A peer that holds NumPy back if it is installed with its own requirements.
.venv/.panoptica: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps panoptica
	touch $@

.venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
