# The wheel for Windows, cross-compiled on x86-64 Linux and tested on conda-forge's CPython under Wine.
.PHONY: wheel-windows test-windows

WIN := $(CURDIR)/build/windows
MICROMAMBA ?= micromamba
MINGW := $(WIN)/gcc/bin/x86_64-w64-mingw32
WIN_PACKAGES := $(WIN)/python/Lib/site-packages
CCACHE := $(shell command -v ccache)
WIN_TAG = $(subst .,,$(PYTHON_VERSION))
# Wine's own C library lacks functions that NumPy needs, so Microsoft's is preferred.
WINE := env -u PYTHONPATH WINEPREFIX=$(WIN)/wine WINEDEBUG=-all WINEDLLOVERRIDES='ucrtbase=n,b;mscoree,mshtml=' wine
# Under Wine, Python does not start if its output goes straight to a file.
ON_WINDOWS := bash -o pipefail -c '"$$@" 2>&1 | cat' - $(WINE) $(WIN)/python/python.exe
WINDOWS_TESTS ?= tests/test_properties.py tests/hardening/test_saved_objects.py tests/base/test_linalg.py \
	$(patsubst %,tests/core/test_%.py,runtime vector_math scalar_accuracy cross_entropy) \
	$(patsubst %,tests/quadrature/test_%.py,integrator bounds hidden_mass normalised) \
	$(patsubst %,tests/fitting/test_%.py,fit_references fit_result outcomes families)

$(WIN)/has-gcc:
	$(MICROMAMBA) create --quiet --yes --prefix $(WIN)/gcc --channel conda-forge gcc_impl_win-64
	touch $@

# Made on Linux, the environment has a stray folder `lib`, which Windows could not tell from `Lib`.
# pip reads markers for this machine, so the packages that only Windows needs are named.
$(WIN)/has-python: pyproject.toml | $(BIN)/python
	rm -rf $(WIN)/python
	$(MICROMAMBA) create --quiet --yes --prefix $(WIN)/python --channel conda-forge --platform win-64 \
		python=$(PYTHON_VERSION)
	rm -rf $(WIN)/python/lib
	$(BIN)/python tools/requirements.py test-core > $(WIN)/requirements.txt
	$(BIN)/python -m pip install --quiet --no-compile --no-warn-conflicts --target $(WIN_PACKAGES) \
		--platform win_amd64 --only-binary :all: -r $(WIN)/requirements.txt pip colorama tzdata
	touch $@

$(WIN)/has-wine:
	command -v wine || { apt-get update -qq && apt-get install -y -qq --no-install-recommends wine wine64; }
	mkdir -p $(WIN) && $(WINE) winecfg -v win10
	touch $@

# Wine happens to align the stack as GCC expects, so only the code can show that no move relies on it.
wheel-windows: $(VENV)/has-build $(WIN)/has-gcc $(WIN)/has-python
	rm -rf $(WIN)/lib $(WIN)/dist
	GIBBS_EMULATE_AVX512=0 CC="$(CCACHE) $(MINGW)-gcc" SETUPTOOLS_EXT_SUFFIX=.cp$(WIN_TAG)-win_amd64.pyd \
	GIBBS_WERROR=1 $(BIN)/python setup.py --quiet build --build-base $(WIN) --build-lib $(WIN)/lib --compiler mingw32 \
		build_ext --include-dirs $(WIN)/python/include:$(WIN_PACKAGES)/numpy/_core/include \
			--library-dirs $(WIN)/python/libs --libraries python$(WIN_TAG) \
		bdist_wheel --plat-name win_amd64 --dist-dir $(WIN)/dist
	$(MINGW)-objdump --disassemble --no-show-raw-insn $$(find $(WIN)/lib -name '*.pyd') > $(WIN)/code.txt
	grep -q '%zmm' $(WIN)/code.txt && ! grep -E 'vmov(ap|dqa).*%[yz]mm' $(WIN)/code.txt | grep -m 5 '('
	rm $(WIN)/code.txt

test-windows: wheel-windows $(WIN)/has-wine
	$(ON_WINDOWS) -m pip install --quiet --no-index --no-deps --force-reinstall $(WIN)/dist/*.whl
	$(ON_WINDOWS) tools/check_installed.py --first sklearn
	$(ON_WINDOWS) -m pytest $(WINDOWS_TESTS) $(ARGS)
