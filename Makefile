PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench gpu

demo: .venv/base.installed
	$(BIN)/python examples/demo.py

# PyTorch and JAX are large, so the tests that need them skip unless this is CI.
test: .venv/dev.installed $(if $(CI),.venv/large-tests.installed)
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench.installed
	$(BIN)/python benchmarks/compare.py $(ARGS)

# For a machine with an NVIDIA GPU. The benchmark runs even if a test fails.
gpu: .venv/dev.installed .venv/torch.installed
	$(BIN)/python -m pytest -q -m gpu; tested=$$?; $(BIN)/python benchmarks/gpu.py && exit $$tested

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Tilewright needs Python 3.11 or later: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv

.venv/base.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[mpi,cuda,$*]'
	@touch $@
