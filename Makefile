PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-install lint install pins

demo: install
	$(BIN)/splitrec demo $(ARGS)

test: install
	@.ci/install-redis || echo "*** redis-server could not be installed: the tests that need it will be SKIPPED ***"
	$(BIN)/pytest -m "not install" $(ARGS)

test-install: install
	$(BIN)/pytest -m install

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "splitrec needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -c constraints.txt -e '.[train,dev]'
	touch $@

# After changing the dependencies: pin what is installed. A build tag such as +cpu would not install elsewhere.
pins: install
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt
