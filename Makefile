PYTHON ?= python3
BIN := .venv/bin
CONDA_ENV := .venv/conda
CORE_TESTS := tests/unit tests/faults/test_platforms.py $(addprefix tests/integration/,runs shutdown fork \
	client/test_embedded.py executables/test_commands.py langgraph/test_example.py)
# Under PYTHONDONTWRITEBYTECODE, every process of an editable installation would otherwise compile the source again.
COMPILE := -m compileall -q pool ipc

.PHONY: demo test test-conda lint bench chaos

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade "pip>=25.1"
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install --quiet --editable ".[all]" --group dev
	touch $@

.venv/.bench: .venv/.dev
	$(BIN)/pip install --quiet --group bench
	touch $@

# The newest supported Python, in a build that lacks the os module's pidfd and memfd functions.
$(CONDA_ENV)/.dev: pyproject.toml
	micromamba create --quiet --yes --prefix $(abspath $(CONDA_ENV)) --override-channels --channel conda-forge \
		python=3.14 "pip>=25.1"
	$(CONDA_ENV)/bin/python -m pip install --quiet --editable ".[all]" --group dev
	touch $@

demo: .venv/.base
	$(BIN)/python examples/stdlib_index/demo.py

test: .venv/.dev
	$(BIN)/python $(COMPILE)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 $(ARGS)

test-conda: $(CONDA_ENV)/.dev
	$(CONDA_ENV)/bin/python $(COMPILE)
	$(CONDA_ENV)/bin/pytest --numprocesses auto --maxprocesses 4 $(CORE_TESTS) $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.bench
	$(BIN)/python $(COMPILE)
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/.dev
	$(BIN)/python -m tests.chaos $(ARGS)
