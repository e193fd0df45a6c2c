SHELL := bash
PYTHON ?= python3
BIN := .venv/bin
# One thread for each process: the idle ones of torch would spin.
PARALLEL := OMP_NUM_THREADS=1 $(BIN)/pytest -n logical --maxprocesses 8 --dist loadfile

# A GPU machine is often offline, so `make gpu` installs nothing. requirements-gpu.txt lists what it needs.
GPU_PYTHON ?= $(firstword $(wildcard $(BIN)/python) $(PYTHON))
GPU_FILES = $(shell grep -rlE --include='test_*.py' 'mark\.gpu|any_device|triton_rig\.device' tests benchmarks | sort)
GPU_PYTEST = PYTHONPATH=kernels$${PYTHONPATH:+:$$PYTHONPATH} $(GPU_PYTHON) -m pytest -m gpu --benchmark-quiet $(GPU_FILES)

.PHONY: demo quick quick-data test lint docs bench bench-all gpu gpu-twin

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

docs: .venv/.docs
	$(BIN)/mkdocs build

bench: .venv/.bench .venv/.panoptica
	$(BIN)/pytest benchmarks --benchmark-quiet -m headline

bench-all: .venv/.bench .venv/.panoptica
	$(BIN)/pytest benchmarks --benchmark-quiet

gpu:
	@$(GPU_PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no CUDA device.")'
	$(GPU_PYTEST)

# The same, with the CPU standing in for the GPU.
gpu-twin:
	GPU_TWIN=1 $(GPU_PYTEST)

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
