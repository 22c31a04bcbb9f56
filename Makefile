PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint bench soak examples constraints

demo: $(VENV)/.plain
	$(BIN)/duebook demo

test: $(VENV)/.with-test
	$(BIN)/python -m pytest -q -n auto --dist loadfile

lint: $(VENV)/.with-test $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(VENV)/.with-test $(VENV)/.with-bench
	$(BIN)/python -m bench $(CASES)

soak: $(VENV)/.with-test
	$(BIN)/python -m soak

examples: $(VENV)/.with-test $(VENV)/.with-bench
	examples/clocks/install
	$(BIN)/python -m pytest -m recipes tests/recipes

# Pin what is installed now, after the tests have passed with it.
constraints:
	$(BIN)/pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.plain: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/.with-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[$*]'
	touch $@
