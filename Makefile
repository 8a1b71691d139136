PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test quick lint format install benchmark wheel-check

demo: install
	$(BIN)/rlx demo

test: install
	$(BIN)/pytest -n 2 --dist loadgroup

quick: install
	$(BIN)/pytest -n 2 -m "not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

benchmark: install .venv-d3rlpy/installed
	$(BIN)/python -m benchmarks.speed --peer .venv-d3rlpy/bin/python

wheel-check: install
	$(BIN)/python .ci/wheel_check.py

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt $(wildcard rlx/kernel/*.h rlx/kernel/*.cpp)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# d3rlpy pins another Gymnasium, so the peers have an environment of their own.
.venv-d3rlpy/installed:
	$(PYTHON) -m venv .venv-d3rlpy
	.venv-d3rlpy/bin/pip install --quiet torch==2.13.0 d3rlpy==2.8.1 jax==0.10.2 optax==0.2.9
	touch $@
