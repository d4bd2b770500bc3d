PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --constraint constraints.txt

.PHONY: run test bench test-hydra-1.4 test-floors

run: .venv/installed
	$(BIN)/python -m runner task=logistic

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m pytest --quiet --numprocesses 2

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ONLY)

# Python 3.14 needs Hydra 1.4, so the suite must pass there too.
test-hydra-1.4:
	$(PYTHON) -m venv .venv-hydra-1.4
	grep -v -i -E 'hydra|omegaconf|optuna' constraints.txt > .venv-hydra-1.4/constraints.txt
	.venv-hydra-1.4/bin/python -m pip install --quiet --constraint .venv-hydra-1.4/constraints.txt \
		--editable '.[dev]' 'hydra-core>=1.4.0rc3' 'hydra-joblib-launcher>=1.4.0rc3' \
		'hydra-submitit-launcher>=1.4.0rc3' 'hydra-optuna-sweeper>=1.4.0rc3'
	.venv-hydra-1.4/bin/python -m pytest --quiet --numprocesses 2

# The suite on the oldest libraries that runner allows. TORCH=2.8.0 adds the oldest torch.
TORCH ?= $(shell sed -n 's/^torch==//p' constraints.txt)
test-floors:
	$(PYTHON) -m venv .venv-floors
	.venv-floors/bin/python -m pip install --quiet --constraint constraints-floors.txt \
		--editable '.[dev]' 'torch==$(TORCH)'
	.venv-floors/bin/python -m pytest --quiet --numprocesses 2

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable .
	touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable '.[$*]'
	touch $@
