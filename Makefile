# Every target sets up what it needs in .venv. It takes only Python 3.11 or later, make and g++.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The versions to install. `make constraints` moves them to the newest.
CONSTRAINTS := constraints.txt
INSTALL := PIP_CONSTRAINT=$(CONSTRAINTS) PIP_BUILD_CONSTRAINT=$(CONSTRAINTS) \
	$(BIN)/python -m pip install --quiet
IS_RECENT := import sys; sys.exit(sys.version_info < (3, 11))
PHOTO := import sklearn; print(sklearn.__path__[0] + '/datasets/images/china.jpg')

.PHONY: demo test test-ecosystem lint bench constraints test-versions test-newest test-oldest test-arm test-windows

demo: $(VENV)/with-base
	mkdir -p build
	$(BIN)/gpukmeans quantize "$$($(BIN)/python -c "$(PHOTO)")" -k 64 -o build/demo.png --force
	@echo "The quantized photo is $(CURDIR)/build/demo.png"

test: $(VENV)/with-test
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile $(PYTEST_ARGS)

test-ecosystem: $(VENV)/with-ecosystem
	$(MAKE) test

lint: $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/with-bench
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

constraints: $(VENV)/with-tools
	$(BIN)/uv pip compile pyproject.toml --extra test --extra lint --group build --universal \
		--python-version 3.11 --upgrade --no-header --no-annotate --quiet -o constraints.txt

# The tests on both ends of the versions that pyproject.toml allows, each in a fresh environment.
test-versions: test-newest test-oldest

test-newest test-oldest: test-%:
	rm -rf build/$* && mkdir -p build
	$(PINS_$*) > build/$*.txt
	$(MAKE) test VENV=build/$* CONSTRAINTS=build/$*.txt

PINS_newest := true
PINS_oldest := grep -oE '"[][a-z0-9_-]+>=[0-9.]+' pyproject.toml \
	| sed -E 's/"|\[.*\]//g; s/>=/==/'

# The main tests under qemu or wine. PYTEST_ARGS may name others.
test-arm test-windows: test-%: $(VENV)/with-tools
	UV=$(BIN)/uv .ci/foreign $* $(or $(PYTEST_ARGS),$(MAIN_TESTS) $(MORE_TESTS_$*))

MAIN_TESTS := tests/test_portable.py tests/test_parallel.py tests/test_files.py \
	tests/backends/test_cpu.py::test_every_filter_is_exact tests/backends/test_first_run.py \
	tests/estimators/test_promises.py::test_every_backend_gives_true_and_equal_answers \
	tests/color/test_dither.py tests/cli/test_palette.py
# Another processor changes the kernels, and another system the files and processes.
MORE_TESTS_arm := tests/batch/test_resuming.py::test_a_killed_process_resumes
MORE_TESTS_windows := tests/backends/test_ahead.py tests/estimators/test_kmeans.py \
	tests/estimators/test_model_file.py tests/batch/test_job.py tests/batch/test_resuming.py \
	tests/tables/test_commands.py tests/color/test_formats.py tests/cli/test_main.py \
	tests/cli/test_quantize.py

# An environment that another Python left unusable is made again.
$(VENV)/with-base: pyproject.toml $(CONSTRAINTS)
	@if ! $(BIN)/python -c "import pip; $(IS_RECENT)" 2>/dev/null; then \
		$(PYTHON) -c "$(IS_RECENT)" || { \
			echo "gpukmeans needs Python 3.11 or later, but $(PYTHON) is: $$($(PYTHON) -V 2>&1)."; \
			echo "Name a newer one, as in: make $(MAKECMDGOALS) PYTHON=python3.12"; \
			exit 1; } >&2; \
		$(PYTHON) -m venv --clear $(VENV); \
	fi
	$(INSTALL) --editable .
	touch $@

$(VENV)/with-%: $(VENV)/with-base
	$(INSTALL) --editable ".[$*]"
	touch $@
