PYTHON ?= python3
BIN := .venv/bin
TORTURE = $(BIN)/pytest --torture --timeout 7200 -q -rs $(if $(SEED),--seed $(SEED))

# Tests and benchmarks start thousands of processes, none of which should compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test torture lint sim bench

demo: .venv/installed
	$(BIN)/relay demo $(FILES)

test: .venv/installed
	$(BIN)/pytest -n 4 --dist loadfile -q -rs

torture: .venv/installed
	$(BIN)/pip install --quiet --editable '.[torture]'
	$(TORTURE) $(if $(ONLY),-k '$(ONLY)',-n 3 --dist worksteal -k 'not test_soak')
	$(if $(ONLY),,$(TORTURE) tests/promises/test_soak.py)

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

sim: .venv/installed
	$(BIN)/python -m sims $(SCENARIO)

bench: .venv/installed
	$(BIN)/python -m benchmarks $(ROWS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
