PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test test-install lint peers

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

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# The peers name torchvision and pyswip, which the benchmarks do not use.
peers: $(VENV)/installed
	$(BIN)/pip install --quiet --no-deps ablkit==1.0.0 zoopt termcolor ltntorch==1.0.2 klaycircuits==0.1.2

include learn2learn.mk
