PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/installed

.PHONY: demo test lint bench reference

$(READY): requirements.txt setup.cfg .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

demo: $(READY)
	$(BIN)/python tutorials/01_quick_start.py

# One thread for each of two workers: more would only compete for the cores.
test: $(READY)
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks.all

reference: $(READY)
	$(BIN)/python docs/write_reference.py
