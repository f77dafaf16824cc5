PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
FOLDERS := raster splat codec distributed viewer scripts
native_files = $(shell find $(1) -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')

.PHONY: demo test lint format install

demo: install
	$(BIN)/train-scene --demo -o runs/demo --overwrite

test: lint
	$(BIN)/python -m pytest

lint: .venv/.checkers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/clang-format --dry-run --Werror $(call native_files,$(FOLDERS) tests)
	$(BIN)/python tests/import_layers.py

format: .venv/.checkers
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(call native_files,$(FOLDERS) tests)

install: .venv/.installed

.venv/.tools: constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) scikit-build-core nanobind cmake ninja
	touch $@

# Without build isolation, a rebuild compiles only what changed.
.venv/.installed: .venv/.tools pyproject.toml CMakeLists.txt $(call native_files,$(FOLDERS))
	PATH="$(CURDIR)/$(BIN):$$PATH" $(PIP) --no-build-isolation --editable .
	touch $@

.venv/.checkers: .venv/.tools pyproject.toml requirements-test.txt | .venv/.installed
	$(PIP) --requirement requirements-test.txt
	touch $@
