PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

MODEL ?=

# onnxruntime, which judges results, would report to Microsoft.
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-poisoned test-lowest test-gpu lint fuzz fuzz-files guards

demo: $(VENV)/.base
	@$(BIN)/python examples/demo.py $(if $(MODEL),"$(MODEL)")

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto

test-poisoned: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto -p tests.poisoned_memory

# The tests, with each dependency at the lowest version that pyproject.toml allows.
LOWEST := import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'])
test-lowest:
	$(PYTHON) -m venv $(VENV)-lowest
	$(VENV)-lowest/bin/pip install --quiet --editable ".[test]" $$($(PYTHON) -c "$(LOWEST)" | sed 's/>=/==/g')
	$(VENV)-lowest/bin/python -m pytest -q -n auto

# Runs on $(PYTHON) as it is, which needs graphopt's cuda extra, pytest and onnxruntime, but no network.
DEVICE_TESTS := tests/runtime/cuda tests/runtime/devices tests/session/test_io_binding.py
test-gpu:
	$(PYTHON) -m tests.runtime.cuda.require_gpu
	GRAPHOPT_TEST_GPU=1 $(PYTHON) -m pytest -q $(DEVICE_TESTS) $(PYTEST_FLAGS) \
		$$($(PYTHON) -c "import xdist; print('-n auto --maxprocesses 12')" 2>/dev/null)
	$(PYTHON) -m tests.runtime.cuda.timings

fuzz: $(VENV)/.test
	$(BIN)/python -m tests.testing.fuzz --start $(or $(START),0) --count $(or $(COUNT),20000)

guards: $(VENV)/.test
	$(BIN)/python -m tests.testing.guards $(GUARDS_FLAGS)

fuzz-files: $(VENV)/.test
	$(BIN)/python -m tests.io.fuzz $(or $(COUNT),100000)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q graphopt passes runtime  # as pip does for any other install
	touch $@

$(VENV)/.%: $(VENV)/.base
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
