# The first Python that is new enough; `make PYTHON=...` names another.
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
LOCK := requirements.lock
INSTALL := $(BIN)/uv pip install --quiet --system-certs --python=$(BIN)/python --constraints=$(LOCK) \
	--build-constraints=$(LOCK)
# Tests mostly wait, so even two cores carry five processes. Each runs a control plane, so more get in the way.
PYTEST_ARGS ?= --numprocesses=5 --dist=worksteal

# Not all is compiled at install time, so whatever is imported has to be able to keep its bytecode.
unexport PYTHONDONTWRITEBYTECODE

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

# uv installs in seconds what takes pip minutes.
$(BIN)/uv:
	@test -n "$(PYTHON)" || { echo "ebbtide needs Python 3.11 or newer" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install -qq --disable-pip-version-check --constraint=$(LOCK) uv

.venv/installed: pyproject.toml $(LOCK) | $(BIN)/uv
	@echo "Installing ebbtide into .venv"
	@$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml $(LOCK) | $(BIN)/uv
	@echo "Installing ebbtide, the cloud SDKs and the development tools into .venv"
	@$(INSTALL) --compile-bytecode --editable .
	@$(BIN)/python -m compileall -q cli ebbtide migrations models sandbox scheduler workers
	@$(INSTALL) --editable '.[aws,azure,gce,dev]'
	@touch .venv/installed $@
