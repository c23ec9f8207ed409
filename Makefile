PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint lint-report live live-litellm test-oldest fuzz bench docs

demo: $(VENV)/.tool
	@$(BIN)/prefix-audit profile fixtures/projects

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs npm. It also installs axe-core, which the HTML report's tests use where AXE_CORE names its axe.min.js.
lint-report: $(VENV)/npm/.installed
	cd prefix_audit/reports/html && "$(abspath $(VENV))/npm/node_modules/.bin/biome" ci --error-on-warnings

# Needs llama-server on PATH, and downloads a tokenizer.
live: $(VENV)/.dev
	$(BIN)/python -m pytest -q -s -m live --ignore tests/live/test_litellm.py

# LiteLLM's proxy needs older libraries than the newest, so it gets an environment of its own.
live-litellm: $(VENV)-litellm/.proxy
	$(VENV)-litellm/bin/python -m pytest -q -s -m live tests/live/test_litellm.py

# The tests with each dependency at the lower end of its range.
test-oldest: $(VENV)-oldest/.dev
	$(VENV)-oldest/bin/python -m pytest -q

fuzz: $(VENV)/.dev
	FUZZ_EXAMPLES=10000 $(BIN)/python -m pytest -q tests/reading/test_bad_input.py -k "survived or exact"

mutants: $(VENV)/.dev
	$(BIN)/python -m tests.measure.mutate $(ARGS)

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

$(VENV)/npm/.installed: Makefile
	npm install --silent --no-save --no-package-lock --prefix $(@D) @biomejs/biome@2.6.12 axe-core@4.14.1
	@touch $@

$(VENV)-litellm/.proxy: pyproject.toml
	$(MAKE) $(@D)/bin/python VENV=$(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --editable . 'litellm[proxy]' hypothesis pytest
	@touch $@

$(VENV)-oldest/.dev: pyproject.toml
	$(MAKE) $(@D)/bin/python VENV=$(@D)
	sed -nE '/^dependencies/,/^]/s/^ *"([^>]+)>=([0-9.]+).*/\1==\2/p' $< >$(@D)/oldest.txt
	$(@D)/bin/python -m pip install --quiet --no-compile --constraint $(@D)/oldest.txt --editable '.[dev]'
	@touch $@
