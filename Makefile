# The version in .python-version if there is one, since a later one may lack some wheels.
PYTHON ?= $(shell for p in python$$(cat .python-version) python3 python; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null && echo $$p && break; done)
VENV ?= .venv
TESTS ?= tests

# CUDA 13 needs driver 580 and a GPU of compute capability 7.5.
CUDA := $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| awk -F, '/^[0-9]/ { print ($$1 + 0 >= 580 && $$2 + 0 >= 7.5) ? ",cuda13" : ",cuda12"; exit }')

PYTEST = XLA_PYTHON_CLIENT_PREALLOCATE=false OPENBLAS_NUM_THREADS=1 \
	$(VENV)/bin/pytest -q -n 2 --dist worksteal

.PHONY: install demo test test-long lint docs bench

install: $(VENV)/installed-test

demo: install
	$(VENV)/bin/dynax demo --force

test: install
	$(PYTEST) -m "not long" --ignore tests/test_docs.py $(TESTS)

test-long: install
	$(PYTEST) -m long $(TESTS)

lint: install $(VENV)/installed-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/pyright --pythonpath $(VENV)/bin/python
	$(VENV)/bin/lint-imports

docs: install $(VENV)/installed-docs
	$(VENV)/bin/mkdocs build --strict
	$(PYTEST) tests/test_docs.py

# These two have no wheels for a later Python.
PEERS := finitewave openlpt
PEERS_PYTHON ?= python3.12
bench: install $(VENV)/installed-bench $(PEERS:%=$(VENV)-%/installed)
	FINITEWAVE_PYTHON=$(VENV)-finitewave/bin/python OPENLPT_PYTHON=$(VENV)-openlpt/bin/python \
		$(VENV)/bin/python -m benchmarks

# It needs an older NumPy than JAX allows.
$(VENV)-finitewave/installed:
	$(PEERS_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet finitewave==0.9.3
	touch $@

# Its tracker needs none of the many packages that its interface does.
$(VENV)-openlpt/installed:
	$(PEERS_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-deps openlpt==2.2.5 numpy
	touch $@

$(VENV)/bin/pip:
	$(if $(PYTHON),,$(error dynax needs Python 3.14 or later; name one with PYTHON=))
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --no-compile --editable ".[$*$(CUDA)]"
	touch $@
