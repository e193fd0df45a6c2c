SHELL := bash
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo quick test lint bench

demo: .venv/.core
	$(BIN)/volgrid demo

quick: .venv/.quick
	$(BIN)/pytest tests/answers tests/test_grading.py tests/runs tests/formats/test_tables.py \
		tests/formats/scans/test_{files,odd_scans}.py tests/geometry/test_{values,view}.py \
		tests/ingest/test_{layouts,metadata,annotations}.py tests/store/test_{chunks,damage,format}.py \
		tests/render/test_{overlays,presets}.py tests/metrics/test_{causes,change}.py

test: .venv/.test .venv/.panoptica
	$(BIN)/pytest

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
