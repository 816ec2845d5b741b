PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-all lint format docs race

demo: .venv/installed
	$(BIN)/python examples/cartpole.py

test: lint
	$(BIN)/pytest -n 2 -m "not expensive"

test-all: lint
	$(BIN)/pytest -n 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: .venv/installed
	$(BIN)/sphinx-build --fail-on-warning docs site

race: .venv/installed
	$(BIN)/pip install --quiet --editable ".[sbx]"
	$(BIN)/python -m benchmarks.race

# PyTorch goes first, so that nothing else pulls in another release.
# Box2D is built from source, and does not declare that its build needs SWIG.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet "swig==4.*" setuptools
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install --quiet --no-build-isolation box2d-py==2.3.8
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
