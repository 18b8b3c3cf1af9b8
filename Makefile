# Every target sets up what it needs in .venv.
VENV := .venv
PYTHON := $(VENV)/bin/python
CYTHON_SOURCES := $(shell find knnkern -name '*.pyx' -o -name '*.pxi')
SOURCES := pyproject.toml setup.py $(CYTHON_SOURCES) $(shell find knnkern -name '*.h')

.PHONY: study test lint

study: $(VENV)/with-study
	$(PYTHON) -m knnkern study --out report $(if $(DATA),--data "$(DATA)")

test: $(VENV)/with-test
	$(PYTHON) -m pytest

lint: $(VENV)/with-test $(VENV)/with-lint
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/cython-lint $(CYTHON_SOURCES)
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(PYTHON):
	python3 -m venv $(VENV)

# with-NAME stands for knnkern built in place, with the extra NAME.
.PRECIOUS: $(VENV)/with-%
$(VENV)/with-%: $(SOURCES) | $(PYTHON)
	$(PYTHON) -m pip install --quiet --editable ".[$*]"
	touch $@
