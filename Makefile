PYTHON ?= python3
SQLMESH_PYTHON ?= python3.14
DBT_PYTHON ?= /usr/bin/python3.11
BIN := .venv/bin

.PHONY: demo test lint soak chaos bench bench-size bench-width bench-features bench-less-work bench-dbt dbt compiled clean

demo: .venv/installed compiled
	@$(BIN)/python config/demo.py

test: .venv/installed-dev compiled
	$(BIN)/pytest -n 3 -q

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/installed-dev
	$(BIN)/python -m tests.engine.soak 10000

chaos: .venv/installed-dev compiled
	$(BIN)/python -m tests.chaos.run --faults 200

# Options go in ARGS: make bench ARGS='--only chain --rounds 3'
bench: .venv/installed-dev .venv-peers/installed compiled
	@$(BIN)/python -m benchmarks side_by_side $(ARGS)

bench-size: .venv/installed-dev compiled
	@$(BIN)/python -m benchmarks size $(ARGS)

bench-width: .venv/installed-dev compiled
	@$(BIN)/python -m benchmarks width $(ARGS)

# ARGS='--graph FILE' adds a real project, in the format of benchmarks/real_project.py
bench-features: .venv/installed-dev compiled
	@$(BIN)/python -m benchmarks feature_width $(ARGS)

# make bench-less-work READINGS=PATH_TO_CSV, with all of 2013 in the columns of config/readings.csv
bench-less-work: .venv/installed-dev .venv-sqlmesh/installed compiled
	@$(BIN)/python -m benchmarks less_work $(READINGS) $(ARGS)

bench-dbt: .venv/installed-dev dbt compiled
	@$(BIN)/python -m benchmarks dbt_backfill $(ARGS)

# Without it, `make test` skips the tests in tests/dbt.
dbt: .venv-dbt/installed

# As pip does for an ordinary install. Where Python may not cache bytecode itself, every command would compile again.
compiled: | $(BIN)/python
	@$(BIN)/python -m compileall -q tidegate signals dependency scheduler

clean:
	rm -rf .venv .venv-peers .venv-sqlmesh .venv-dbt build *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/installed

# Luigi and Dagster declare an older Python, but run on this one. A fair race needs one interpreter and one SQLite.
.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --disable-pip-version-check --ignore-requires-python --requirement $<
	@touch $@

# SQLMesh needs Python 3.14.
.venv-sqlmesh/installed: benchmarks/sqlmesh.txt
	$(SQLMESH_PYTHON) -m venv .venv-sqlmesh
	.venv-sqlmesh/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

# dbt has an interpreter of its own, as it does for users.
.venv-dbt/installed: tests/dbt/requirements.txt
	$(DBT_PYTHON) -m venv .venv-dbt
	.venv-dbt/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@
