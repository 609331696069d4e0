# The first Python that is new enough; `make PYTHON=...` names another.
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
LOCK := requirements.lock
INSTALL := $(BIN)/python -m pip install -qq --disable-pip-version-check --constraint $(LOCK)
# Every pytest process runs a control plane of its own, so more than a few only get in each other's way.
PYTEST_ARGS ?= --numprocesses=auto --maxprocesses=6 --dist=worksteal

.PHONY: setup test lint demo lock

setup: .venv/installed-dev

test: setup
	$(BIN)/python -m tests.support.install_programs
	$(BIN)/python -m pytest $(PYTEST_ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/installed
	@$(BIN)/ebbtide demo

lock: setup
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version=3.11 --system-certs \
		--no-annotate --custom-compile-command='make lock' --quiet --output-file=$(LOCK) $(LOCK_ARGS)

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "ebbtide needs Python 3.11 or newer" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml $(LOCK) | $(BIN)/pip
	@echo "Installing ebbtide into .venv"
	@$(INSTALL) hatchling editables
	@$(INSTALL) --no-build-isolation --editable .
	@touch $@

# Compiling the SDKs would take a minute, and little of them is ever imported.
.venv/installed-dev: .venv/installed
	@echo "Installing the cloud SDKs and the development tools"
	@$(INSTALL) --no-build-isolation --no-compile --editable '.[aws,azure,gce,dev]'
	@touch $@
