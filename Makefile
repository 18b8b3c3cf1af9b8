# Every target sets up what it needs in .venv.
VENV := .venv
PYTHON := $(VENV)/bin/python
CYTHON_SOURCES := $(shell find knnkern -name '*.pyx' -o -name '*.px[id]')
SOURCES := pyproject.toml setup.py $(CYTHON_SOURCES) $(shell find knnkern -name '*.h')

.PHONY: study test lint fuzz sanitize test-neon check-install bench bench-compare

study: $(VENV)/with-study
	$(PYTHON) -m knnkern study --out report $(if $(DATA),--data "$(DATA)")

test: $(VENV)/with-test
	$(PYTHON) -m pytest

lint: $(VENV)/with-test
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	PATH="$(abspath $(VENV))/bin:$$PATH" cython-lint $(CYTHON_SOURCES)
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

CASES ?= 100000
KERNEL_TESTS := $(patsubst %,tests/test_%.py,search bounds fuzz edge_cases bad_input index \
	components batches pairwise memmap storage shortcuts pool)

fuzz: $(VENV)/with-test
	KNNKERN_FUZZ_CASES=$(CASES) $(PYTHON) -m pytest tests/test_fuzz.py

sanitize: $(VENV)/build-tools
	tools/sanitize.sh $(PYTHON) $(KERNEL_TESTS)

test-neon: $(VENV)/build-tools
	tools/test-neon.sh $(PYTHON) $(KERNEL_TESTS) -k "not portable"

check-install:
	tools/check-install.sh

# sanitize and test-neon build under build/, so the working tree is not built for them.
$(VENV)/build-tools: | $(PYTHON)
	$(PYTHON) -m pip install --quiet --upgrade setuptools Cython numpy tqdm pytest hypothesis
	touch $@

# These two settings, where a machine has them, hold NumPy to a slower BLAS kernel.
BENCH_PYTHON := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE "$(abspath $(PYTHON))"
HEAD ?= HEAD
BASE ?= $(HEAD)~1

bench: $(VENV)/asv-ready
	cd asv_bench && $(BENCH_PYTHON) -m asv run --show-stderr --bench "$${BENCH:-.}" "$(HEAD)^!"
	cd asv_bench && $(BENCH_PYTHON) -m asv publish

bench-compare: $(VENV)/asv-ready
	$(BENCH_PYTHON) -m asv_bench.compare "$(BASE)" "$(HEAD)" --bench "$$BENCH"

# asv builds each commit itself, so the working tree is not built for it.
$(VENV)/asv-ready: | $(PYTHON)
	$(PYTHON) -m pip install --quiet "asv>=0.6.6"
	cd asv_bench && $(BENCH_PYTHON) -m asv machine --yes > /dev/null
	touch $@

$(PYTHON):
	python3 -m venv $(VENV)

# with-NAME stands for knnkern built in place, with the extra NAME.
.PRECIOUS: $(VENV)/with-%
$(VENV)/with-%: $(SOURCES) | $(PYTHON)
	$(PYTHON) -m pip install --quiet --editable ".[$*]"
	touch $@
