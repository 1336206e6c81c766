# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: bench demo test test-all lint
.NOTPARALLEL:

# make demo PHOTO=path/to/photo.jpg
demo: $(VENV)/.has-demo
	@$(BIN)/python examples/resnet18.py $(if $(PHOTO),"$$PHOTO")

# Rewrites the figures of docs/performance.md. PEERS=1 installs the peers; ARGS=--help says more.
bench: $(VENV)/.has-bench $(if $(PEERS),$(VENV)/.has-peers)
	$(BIN)/python -m benchmarks $(ARGS)

test: $(VENV)/.has-dev
	$(BIN)/python -m pytest -n auto --ignore=tests/peers --ignore=tests/demo

# Adds the comparisons with PyTorch and the other peers, and the demo, which downloads its weights.
test-all: $(VENV)/.has-dev $(VENV)/.has-demo $(VENV)/.has-peers
	$(BIN)/python -m pytest -n auto

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# One stamp for each extra in pyproject.toml.
$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "opreg needs Python 3.11 or later, but '$(PYTHON)' is $$($(PYTHON) -V 2>/dev/null || echo missing)." \
			"Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
