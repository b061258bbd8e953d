# The slow checks: other compilers, processors and releases. Each builds into a folder of its own, build/NAME.
.PHONY: sanitize test-clang test-no-openmp test-no-avx test-aarch64 test-oldest test-python

# $(call build_into,NAME[,PYTHON]) leaves an importable package in build/NAME/lib.
build_into = rm -rf build/$(1)/lib && GIBBS_WERROR=1 $(or $(2),$(BIN)/python) setup.py --quiet \
	build --build-base build/$(1) --build-lib build/$(1)/lib
# For an environment with no framework. Some pages of the manual need one, and `make test` runs those.
CORE_TESTS := tests --ignore tests/adapters --ignore tests/test_docs.py --ignore tests/hardening/test_public_surface.py
# An emulator is slow, and does not follow a test into a new process.
EMULATED_TESTS := tests/test_properties.py tests/core/test_vector_math.py tests/core/test_cross_entropy.py \
	tests/core/test_mahalanobis.py tests/information/test_logit_divergences.py

SANITIZERS := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
# Tracking the scope of every inlined vector would make the kernels several times slower to compile.
sanitize: export CFLAGS := $(SANITIZERS) -fno-sanitize-address-use-after-scope
sanitize: export LDFLAGS := $(SANITIZERS)
sanitize: export GIBBS_DEBUG := 1
# Python frees little at exit, so leaks are left to tests/hardening. C++ libraries need their runtime loaded
# beside the sanitizer's, and a report must not be lost in pytest's capture when it ends the process.
sanitize: $(VENV)/has-test
	$(call build_into,sanitize)
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=2 UBSAN_OPTIONS=print_stacktrace=1 \
	PYTHONPATH=build/sanitize/lib env -u CFLAGS -u LDFLAGS \
	$(BIN)/python -m pytest --capture=sys $(ARGS)

CLANG ?= clang
test-clang: export CC := $(CLANG)
test-clang: $(VENV)/has-test
	$(call build_into,clang)
	PYTHONPATH=build/clang/lib $(BIN)/python tools/check_installed.py --first torch sklearn
	PYTHONPATH=build/clang/lib $(BIN)/python -m pytest $(ARGS)

# The threads that macOS has.
test-no-openmp: export CC := $(CURDIR)/tools/cc_without_openmp.sh
test-no-openmp: export GIBBS_DEBUG := 1
test-no-openmp: $(VENV)/has-test-core
	$(call build_into,no-openmp)
	PYTHONPATH=build/no-openmp/lib $(BIN)/python tools/check_installed.py --no-openmp
	PYTHONPATH=build/no-openmp/lib $(BIN)/python -m pytest tests/test_properties.py tests/core/test_runtime.py \
		tests/hardening/test_python_threads.py tests/hardening/test_limits.py $(ARGS)

# Nehalem has no AVX, and Haswell no AVX-512. The first command shows that the emulator does refuse AVX.
# NumPy's own AVX2 sort hangs under QEMU 7.2, so NumPy and its BLAS stay on their baselines.
ON_CPU := OPENBLAS_CORETYPE=Nehalem NPY_DISABLE_CPU_FEATURES=X86_V3 PYTHONPATH=build/release/lib qemu-x86_64 -cpu
test-no-avx: $(VENV)/has-test-core
	$(call build_into,release)
	echo 'int main(void) { __asm__("vzeroupper"); }' | $(CC) -x c -o build/release/uses_avx -
	ulimit -c 0; $(ON_CPU) Nehalem build/release/uses_avx 2> /dev/null; test $$? = 132
	$(ON_CPU) Nehalem $(BIN)/python tools/check_installed.py --simd baseline
	$(ON_CPU) Haswell $(BIN)/python tools/check_installed.py --simd avx2 2> build/release/haswell.log \
		|| { cat build/release/haswell.log; exit 1; }
	$(ON_CPU) Nehalem $(BIN)/python -m pytest $(EMULATED_TESTS) $(ARGS)

ARM := $(CURDIR)/build/aarch64
ON_ARM := env -u OPENBLAS_CORETYPE PYTHONPATH=$(ARM)/lib:$(ARM)/packages \
	qemu-aarch64 -cpu cortex-a72 -L $(ARM)/root $(ARM)/root/usr/bin/python3
PYTHON_VERSION = $(shell $(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())')
DEBIAN ?= bookworm
ARM_CC ?= aarch64-linux-gnu-gcc

# Debian's Python for Arm, which must be of the same minor version as this one.
$(ARM)/ready: | $(BIN)/python
	rm -rf $(ARM) && mkdir -p $(ARM)
	mmdebstrap --quiet --variant=extract --architectures=arm64 \
		--include=python3,libpython$(PYTHON_VERSION)-dev,libgomp1,libstdc++6 $(DEBIAN) $(ARM)/root
	$(BIN)/python -m pip install --quiet --target $(ARM)/packages --only-binary :all: \
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 numpy scipy narwhals mpmath pytest
	touch $@

test-aarch64: $(VENV)/has-build $(ARM)/ready
	export CC="$(ARM_CC)" LDSHARED="$(ARM_CC) -shared" SETUPTOOLS_EXT_SUFFIX=.so \
		CFLAGS="-I$(ARM)/root/usr/include/python$(PYTHON_VERSION) -idirafter $(ARM)/root/usr/include" \
		&& $(call build_into,aarch64)
	$(ON_ARM) tools/check_installed.py --simd baseline
	$(ON_ARM) -m pytest $(EMULATED_TESTS) $(ARGS)

# As for a user of the wheel: built with the newest NumPy, and run with everything at its floor.
build/oldest/ready: pyproject.toml tools/requirements.py
	$(PYTHON) -m venv build/oldest
	$(PYTHON) tools/requirements.py --oldest test > $@.txt
	build/oldest/bin/python -m pip install --quiet --no-compile -r $@.txt
	touch $@

test-oldest: $(VENV)/has-build build/oldest/ready
	$(call build_into,release)
	PYTHONPATH=build/release/lib build/oldest/bin/python -m pytest $(ARGS)

# make test-python OTHER=python3.14
test-python:
	$(or $(OTHER),$(error name an interpreter: make test-python OTHER=python3.14)) -m venv --clear build/python/env
	$(OTHER) tools/requirements.py test-core > build/python/requirements.txt
	build/python/env/bin/python -m pip install --quiet -r build/python/requirements.txt
	$(call build_into,python,build/python/env/bin/python)
	PYTHONPATH=build/python/lib build/python/env/bin/python tools/check_installed.py
	PYTHONPATH=build/python/lib build/python/env/bin/python -m pytest $(CORE_TESTS) $(ARGS)
