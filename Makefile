PYTHON ?= python3
VENV ?= .venv
COMPOSE ?= docker compose
BIN := $(VENV)/bin

# On Linux, PyPI's torch brings gigabytes of CUDA libraries. So torch comes from a wheel that pip has been given, if
# there is one, and otherwise from PyTorch's index of CPU builds. For a GPU: rm -rf .venv; make install TORCH_INDEX=
TORCH_INDEX ?= $(if $(filter Linux,$(shell uname -s)),https://download.pytorch.org/whl/cpu)
INSTALL_TORCH = $(BIN)/pip install -c constraints.txt --no-deps torch

PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(PROCESSES) --dist loadfile
# On two cores, a third process fills the time in which the others wait for their servers.
PROCESSES ?= 3
# The tests start many servers, and each would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-all kernels programs s3-server bench lint check-deploy check-images install pins

demo: install
	$(BIN)/splitrec demo $(ARGS)

test: install programs kernels
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: install programs kernels s3-server
	$(PYTEST) -m slow $(ARGS)

test-all: install programs kernels s3-server
	$(PYTEST) $(ARGS)

# Compiled once here, and not by every process of the tests at the same time.
kernels: install
	$(BIN)/python -c 'from splitrec.model.ranking.pipeline import compile_kernels; compile_kernels()'

programs:
	@.ci/install-programs || echo "*** redis-server, Chromium or Node could not be installed: the tests that need them will be SKIPPED ***"

s3-server:
	@.ci/install-s3-server || echo "*** SeaweedFS could not be installed: the tests that need it will be SKIPPED ***"

# It needs Linux, two quiet cores, wrk and redis-server. DATA is the folder of benchmarks/README.md, and is optional.
bench: install
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.check $(DATA) $(ARGS)

lint: install programs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	cd client-js && npm install --silent --no-package-lock --no-audit && npm run --silent check

# It needs Docker Compose, kubectl and promtool, but no engine or cluster.
check-deploy:
	$(COMPOSE) --profile gpu --profile shop --profile monitoring config --quiet
	kubectl kustomize deploy/kubernetes/base >/dev/null
	kubectl kustomize deploy/kubernetes/gpu >/dev/null
	promtool check config deploy/monitoring/prometheus.yml
	promtool test rules deploy/monitoring/alerts.test.yml

# It needs buildah and curl, and takes some minutes. ARGS are for `buildah build`.
check-images:
	deploy/check-images $(ARGS)

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml setup.py constraints.txt
	@$(PYTHON) .ci/check-platform.py
	$(PYTHON) -m venv $(VENV)
ifneq ($(TORCH_INDEX),)
	@$(INSTALL_TORCH) --no-index 2>/dev/null || $(INSTALL_TORCH) --retries 1 --index-url $(TORCH_INDEX) \
		|| echo "*** torch could not be installed from $(TORCH_INDEX), so pip will take PyPI's larger build ***"
endif
	$(BIN)/pip install -c constraints.txt -e '.[train,dev]'
	touch $@

# After changing the dependencies: pin what is installed. A build tag such as +cpu would not install elsewhere.
pins: install
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt
