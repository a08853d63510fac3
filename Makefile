PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench gpu gpu-rehearsal

demo: .venv/base.installed
	$(BIN)/python examples/demo.py
	@mkdir -p build; printf '\nA matmul as GPU code, on the PTX emulator:\n'
	$(BIN)/tilewright run examples/matmul.mlir --target cuda-emulator --input '2x3xf32=1 2 3 4 5 6' --input 3x2xf32=1
	@printf '\nA bank conflict, and the swizzle that fixes it:\n'
	$(BIN)/tilewright layout banks 'mma(a, [64,64], warps=[4,1])'
	@printf '\nTwo pages to open in a browser:\n'
	$(BIN)/tilewright explain examples/attention.mlir --function causal_attention -o build/explain.html
	$(BIN)/tilewright layout show mma-a swizzle-128 -o build/layouts.html

# PyTorch and JAX are large, so the tests that need them skip unless this is CI.
test: .venv/dev.installed $(if $(CI),.venv/large-tests.installed)
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# OpenVINO brings a package that reports its use over the network, and runs without it.
bench: .venv/bench.installed
	$(BIN)/python -m pip uninstall -qq -y openvino-telemetry
	$(BIN)/python benchmarks/compare.py $(ARGS)

# For a machine with an NVIDIA GPU and a network. Without one, run tools/on_gpu.py itself.
gpu: .venv/dev.installed .venv/large-tests.installed
	$(BIN)/python tools/on_gpu.py $(ARGS)

# The same with no GPU, in a Python that lacks Tilewright and some of what it needs.
gpu-rehearsal: .venv/dev.installed .venv/large-tests.installed
	$(BIN)/python tools/on_gpu.py --prepare
	rm -rf build/bare build/rehearsal
	$(BIN)/python -m venv --without-pip build/bare
	ln -s "$(CURDIR)"/.venv/lib/python*/site-packages/* build/bare/lib/python*/site-packages/
	cd build/bare/lib/python*/site-packages && rm *tilewright* filecheck* filelock* platformdirs* webencodings*
	build/bare/bin/python tools/on_gpu.py --rehearse

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Tilewright needs Python 3.11 or later: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv

.venv/base.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[mpi,cuda,$*]'
	@touch $@
