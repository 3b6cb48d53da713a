PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test test-gpu lint docs

demo: .venv/installed
	$(BIN)/pyg-dagnn train

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

test-gpu: .venv/installed
	$(BIN)/pytest -k cuda

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/installed
	$(BIN)/sphinx-build --quiet --fail-on-warning -c docs . build/docs

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[test,dev]'
	touch $@
