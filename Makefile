# Every target sets up what it needs in .venv. Pass options on with ARGS="...".
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
BUILD_FILES := setup.py pyproject.toml $(wildcard MANIFEST.in)
NATIVE_SOURCES := $(shell find src_c -type f) \
	$(shell find fastlogit -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi' -o -name '*.h')

# Where these pin OpenBLAS to an older processor, they would handicap what we compare with.
NATIVE_BLAS := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE

.PHONY: test demo lint bench bench-peers sanitize clean

test: .venv/.installed
	"$(BIN)/pytest" tests $(ARGS)

demo: .venv/.installed
	$(NATIVE_BLAS) "$(BIN)/python" examples/demo.py

lint: .venv/.installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/cython-lint" --max-line-length 100 $(filter %.pyx %.pxd,$(NATIVE_SOURCES))
	"$(BIN)/mypy" fastlogit

bench: .venv/.installed
	$(NATIVE_BLAS) "$(BIN)/pytest" benchmarks -q --benchmark-quiet $(ARGS)

bench-peers: .venv/.peers
	$(NATIVE_BLAS) "$(BIN)/python" -m benchmarks.peers $(ARGS)

# Python itself is not instrumented, so the sanitizer's runtime has to be loaded ahead of it.
SANITIZED := build/sanitize
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
ifeq ($(shell uname),Darwin)
PRELOAD = DYLD_INSERT_LIBRARIES="$$($(CC) -print-file-name=libclang_rt.asan_osx_dynamic.dylib)"
else
CLANG_RUNTIME = libclang_rt.asan-$(shell uname -m).so
ASAN_RUNTIME = $(if $(findstring clang,$(shell $(CC) --version)),$(CLANG_RUNTIME),libasan.so)
PRELOAD = LD_PRELOAD="$$($(CC) -print-file-name=$(ASAN_RUNTIME))"
endif

# The build starts from a copy of the sources, so that it shares no objects with the normal one.
# Pytest captures at Python's level only, or an abort would take the sanitizer's report with it.
sanitize: .venv/.installed
	rm -rf $(SANITIZED)
	mkdir -p $(SANITIZED)/source
	cp -R $(BUILD_FILES) $(wildcard README* LICENSE*) fastlogit src_c $(SANITIZED)/source
	find $(SANITIZED)/source -name '*.so' -delete
	CC="$(CC)" CFLAGS="-O1 -g -fno-omit-frame-pointer $(SANITIZERS)" LDFLAGS="$(SANITIZERS)" \
		"$(BIN)/python" -m pip install --quiet --no-deps --target $(SANITIZED)/site ./$(SANITIZED)/source
	$(PRELOAD) ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc PYTHONPATH="$(CURDIR)/$(SANITIZED)/site" \
		"$(BIN)/python" -P -m pytest tests/kernels --capture=sys $(ARGS)

clean:
	rm -rf build dist *.egg-info .benchmarks .*_cache .venv/.installed
	find fastlogit -name '*.so' -delete
	find fastlogit tests benchmarks examples -name __pycache__ -prune -exec rm -rf {} +

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/.installed: $(BUILD_FILES) $(NATIVE_SOURCES) | .venv/pyvenv.cfg
	"$(BIN)/python" -m pip install --quiet -e ".[dev]"
	touch $@

.venv/.peers: pyproject.toml | .venv/.installed
	"$(BIN)/python" -m pip install --quiet -e ".[dev,peers]"
	touch $@
