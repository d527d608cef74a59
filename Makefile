# PYTHON needs to be 3.11 or newer. For gpu-check it must also hold CuPy.
PYTHON ?= python3
COMMITS ?= 3
ARCHIVE ?= gpu-check.tar.gz
# The Python and the processor of the host that gpu-bundle is for.
HOST_PYTHON ?= 3.12
HOST_ARCH ?= x86_64

BIN := .venv/bin
MEASURED := .venv/history-measured
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: history test test-unit lint gpu-check gpu-bundle

# A clone's first run is a repeat, since results/ may hold these commits for this kind of machine.
# Status 3 means that some cases failed. The rest are still worth publishing.
history: .venv/installed
	@$(BIN)/slipstream run "HEAD --max-count=$(COMMITS) -- src/slipkernels" \
		$(if $(wildcard $(MEASURED)),,--repeat) $(RUN_OPTIONS); status=$$?; \
	case $$status in 0|3) touch $(MEASURED) && $(BIN)/slipstream publish || exit;; esac; exit $$status

test: .venv/installed-dev
	$(BIN)/python -m pytest -n 3 $(TEST_OPTIONS)

test-unit: .venv/installed-dev
	$(BIN)/python -m pytest -m unit $(TEST_OPTIONS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check:
	$(PYTHON) perf/gpu_check.py --commits $(COMMITS) --archive "$(ARCHIVE)" $(CHECK_OPTIONS)

gpu-bundle: .venv/installed
	rm -rf offline && mkdir offline
	git bundle create offline/history.bundle HEAD --branches
	$(BIN)/python -m pip download --quiet --only-binary=:all: --dest offline/wheels \
		--python-version $(HOST_PYTHON) --platform manylinux2014_$(HOST_ARCH) \
		--platform manylinux_2_28_$(HOST_ARCH) ".[test]"
	rm offline/wheels/numpy-*
	tar -cf slipstream-offline.tar offline
	@du -h slipstream-offline.tar

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q src/slipstream
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable ".[test,dev]"
	touch $@
