PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint peers

run: $(VENV)/installed
	$(BIN)/nsai fit --config abduction/digits_sum

test: $(VENV)/installed
	$(BIN)/pytest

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
