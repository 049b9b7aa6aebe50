PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: run test test-slow examples docs lint wheel-test lowest-test ecosystem-test

run: $(VENV)/.installed
	$(BIN)/marglik study complexity --quick --jobs 2 --out results

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n 2 --dist loadfile --ignore tests/manual -m "not slow"

test-slow: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n 2 --ignore tests/manual -m slow

examples: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n 2 tests/manual

docs: $(VENV)/.installed-dev
	$(BIN)/sphinx-build -q -E --fail-on-warning docs build/site
	@echo "Open build/site/index.html"

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-test:
	.ci/wheel $(PYTHON)

lowest-test:
	.ci/lowest $(PYTHON)

ecosystem-test:
	.ci/ecosystem $(PYTHON)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[mnist,nested,studies]"
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@
