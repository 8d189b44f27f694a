PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4

# The core, without the tests that start processes, simulate at length or train.
QUICK_TESTS := tests/evaluation tests/perturbations tests/nn tests/envs/bipedal tests/envs/classic \
	tests/envs/suites tests/analysis/test_statistics.py tests/test_streams.py tests/test_structure.py

.PHONY: run test test-slow test-warp test-libraries quick lint docs

run: $(VENV)/.run
	$(BIN)/python run.py agent=hsd3 env=walker -m

test: lint
	$(PYTEST) -m 'not slow and not warp'

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow

# Apart from the rest, because Warp's first compilation takes minutes.
test-warp: $(VENV)/.dev
	$(BIN)/pytest -m warp

# Trains with the real libraries, and compares our actions with theirs. It installs them apart.
test-libraries: $(VENV)/.dev
	$(BIN)/python tests/agents/libraries/trainers/train_all.py $(VENV)/libraries
	HRLEVAL_TRAINED=$(VENV)/libraries/trained \
		$(BIN)/pytest tests/agents/libraries/test_against_libraries.py

quick: $(VENV)/.dev
	$(BIN)/ruff check .
	$(PYTEST) --quiet -m 'not slow and not warp' $(QUICK_TESTS)

docs: $(VENV)/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[video]'
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	$(INSTALL) --no-deps dm_control gymnasium-robotics ogbench  # The tests need few of theirs.
	@touch $@ $(VENV)/.run
