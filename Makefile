# Each target makes the virtual environment and the build that it needs. docs/installing.md says what they do.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
RUN := PYTHONPATH=src $(BIN)/python

.PHONY: demo test test-huge lint bench bench-docs docs fixtures kernels build clean
.PHONY: wheel check-wheel check-git bench-wheel

demo: $(VENV)/has-demo build
	$(RUN) examples/demo.py

# The tests also run the 512-bit source compiled for this machine, whatever its own vectors.
test: export GIBBS_EMULATE_AVX512 ?= 1
test: $(VENV)/has-test build
	$(RUN) -m pytest $(ARGS)

test-huge: $(VENV)/has-test-core build
	$(RUN) -m pytest tests/hardening/test_huge_arrays.py -m huge $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $$(find src -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi')
	$(BIN)/mypy
	PYTHONPATH=src $(BIN)/lint-imports --no-cache

bench: $(VENV)/has-bench build
	$(RUN) -m pytest bench --report build/bench.json $(ARGS)
	$(RUN) bench/report.py build/bench.json --chart build/benchmark.png

bench-docs: bench
	$(RUN) bench/report.py build/bench.json --chart docs/figures/benchmark.png --page docs/performance.md

docs: $(VENV)/has-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build --strict

fixtures: $(VENV)/has-test build
	$(RUN) tests/hardening/saved_objects.py
	$(RUN) tests/hardening/public_surface.py

kernels: build
	$(RUN) tools/make_kernels.py $(ARGS)

build: $(VENV)/has-build
	$(BIN)/python setup.py --quiet build_ext --inplace

# The wheel is built from the sdist, so a file that the sdist lacks is noticed.
wheel: $(VENV)/has-wheel
	rm -rf dist wheelhouse src/*.egg-info
	mkdir -p build
	$(BIN)/python -m build > build/wheel.log 2>&1 || { tail -n 60 build/wheel.log; exit 1; }
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --strip --wheel-dir wheelhouse dist/*.whl

check-wheel: $(VENV)/has-test wheel
	tools/check_install.sh $(BIN)/python wheel

check-git: $(VENV)/has-test
	tools/check_install.sh $(BIN)/python git

bench-wheel: wheel
	tools/check_install.sh $(BIN)/python bench $(ARGS)

clean:
	rm -rf build dist site wheelhouse src/*.egg-info
	find src -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

.PRECIOUS: $(VENV)/has-%
$(VENV)/has-%: pyproject.toml tools/requirements.py | $(BIN)/python
	$(BIN)/python tools/requirements.py $* > $@.txt
	$(BIN)/python -m pip install --quiet -r $@.txt
	touch $@

include tools/platforms.mk
include tools/windows.mk
