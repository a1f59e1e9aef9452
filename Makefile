# Every target sets up what it needs in .venv. It takes only Python 3.11 or later, make and g++.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PHOTO := import sklearn; print(sklearn.__path__[0] + '/datasets/images/china.jpg')

.PHONY: demo test lint bench

demo: $(VENV)/with-base
	mkdir -p build
	$(BIN)/gpukmeans quantize "$$($(BIN)/python -c "$(PHOTO)")" -k 64 -o build/demo.png --force
	@echo "The quantized photo is $(CURDIR)/build/demo.png"

test: $(VENV)/with-test
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile $(PYTEST_ARGS)

lint: $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/with-bench
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

$(VENV)/with-base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/with-%: $(VENV)/with-base
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
