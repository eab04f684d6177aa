PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test test-install test-lowest lint docs docs-check

run: $(VENV)/installed
	$(BIN)/nsai fit --config abduction/digits_sum

test: $(VENV)/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

# The wheel is built from the source archive, so both must be whole.
test-install: $(VENV)/installed
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(BIN)/python -m build --quiet --outdir $$away .; \
	$(PYTHON) -m venv $$away/venv; \
	$$away/venv/bin/pip install --quiet --no-compile --constraint constraints.txt $$away/*.whl; \
	cd $$away; \
	test -f venv/lib/python*/site-packages/nsai/py.typed; \
	venv/bin/nsai rules check triage; \
	venv/bin/nsai fit --config abduction/digits_sum

# Pins each run-time dependency to its lower bound in setup.cfg, so a bound must name a version that was released.
# Then runs the quick start, and each method's fit, test and predict against the operator tables of that torch.
test-lowest:
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	sed -n '/^install_requires/,/^[^ ]/ s/^ *\([^#]*\)>=\([^,;]*\)[^;]*/\1==\2/p' setup.cfg > $$away/lowest.txt; \
	$(PYTHON) -m venv $$away/venv; \
	$$away/venv/bin/pip install --quiet --no-compile --requirement $$away/lowest.txt pytest hypothesis --editable .; \
	(cd $$away; venv/bin/nsai rules check triage; venv/bin/nsai fit --config abduction/digits_sum); \
	$$away/venv/bin/pytest tests/product/test_operations.py

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed
	$(BIN)/python docs/generate_api.py

docs-check: $(VENV)/installed
	$(BIN)/python docs/generate_api.py --check

$(VENV)/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

include learn2learn.mk benchmarks/benchmarks.mk
