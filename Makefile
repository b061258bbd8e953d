# Each target makes the virtual environment and the build that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
RUN := PYTHONPATH=src $(BIN)/python
# The tests also run the 512-bit source compiled for this machine, whatever its own vectors.
export GIBBS_EMULATE_AVX512 ?= 1

.PHONY: demo test lint bench bench-docs build clean

demo: $(VENV)/has-demo build
	$(RUN) examples/demo.py

test: $(VENV)/has-test build
	$(RUN) -m pytest $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $$(find src -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi')
	$(BIN)/mypy

bench: $(VENV)/has-bench build
	$(RUN) -m pytest bench --report build/bench.json $(ARGS)
	$(RUN) bench/report.py build/bench.json --chart build/benchmark.png

bench-docs: bench
	$(RUN) bench/report.py build/bench.json --chart docs/figures/benchmark.png --page docs/performance.md

build: $(VENV)/has-build
	$(BIN)/python setup.py --quiet build_ext --inplace

clean:
	rm -rf build dist site wheelhouse src/*.egg-info
	find src -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

.PRECIOUS: $(VENV)/has-%
$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python tools/requirements.py $* > $@.txt
	$(BIN)/python -m pip install --quiet -r $@.txt
	touch $@
