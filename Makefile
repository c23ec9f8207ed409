PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint live fuzz bench docs

demo: $(VENV)/.tool
	@$(BIN)/prefix-audit profile fixtures/captures.jsonl

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs llama-server on PATH, and downloads a tokenizer.
live: $(VENV)/.dev
	$(BIN)/python -m pytest -q -s -m live

fuzz: $(VENV)/.dev
	FUZZ_EXAMPLES=10000 $(BIN)/python -m pytest -q tests/test_bad_input.py -k "survived or exact"

bench: $(VENV)/.dev
	$(BIN)/python -m tests.measure.benchmark $(ARGS)

docs: $(VENV)/.dev
	$(BIN)/python -m fixtures.make
	$(BIN)/python -m tests.references

# pyenv stops at .python-version when it lacks 3.12, so the second try is made from outside this folder.
$(BIN)/python:
	$(PYTHON) -m venv $(VENV) 2>/dev/null || (cd / && $(PYTHON) -m venv "$(abspath $(VENV))")

$(VENV)/.tool: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q prefix_audit
	@touch $@

$(VENV)/.dev: $(VENV)/.tool
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@
