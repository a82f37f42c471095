PYTHON ?= python3
BIN := .venv/bin
# pip compiles a wheel's modules, but not those of an editable install.
COMPILE := $(BIN)/python -m compileall -q src
# An install also compiles the simulator's innermost loops.
SIMULATOR := src/ridgeline/_serving/simulator
INSTALLED_FROM := pyproject.toml constraints.txt $(wildcard $(SIMULATOR)/*scheduler.py $(SIMULATOR)/prefix_cache.*)

.PHONY: demo ui test test-stacks test-systems coverage lint docs refit rescore pins

demo: .venv/.base
	$(BIN)/ridgeline plan --report proposal.html

ui: .venv/.ui
	$(BIN)/ridgeline ui $(ARGS)

# One process for each core, so each keeps its numerical libraries to one thread.
test: .venv/.dev
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal --durations 10 $(ARGS)

# Passes written launches through the training stacks' own checks, on the CPU.
# It takes two processes, so that Transformers never sees the stand-ins that Megatron and torchtitan import.
STACKS_PYTEST := PYTHONPATH=$(CURDIR)/build/stacks DS_ACCELERATOR=cpu HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 $(BIN)/pytest -q -W ignore
STAND_IN_TESTS := tests/stacks/test_megatron.py tests/stacks/test_torchtitan.py
test-stacks: build/stacks/.installed
	$(STACKS_PYTEST) $(STAND_IN_TESTS) $(ARGS)
	$(STACKS_PYTEST) tests/stacks $(addprefix --ignore ,$(STAND_IN_TESTS)) $(ARGS)

# Megatron Core and Axolotl ask for Python 3.12. Their argument checks also run on 3.11.
build/stacks/.installed: tests/stacks/requirements.txt Makefile | .venv/.dev
	rm -rf build/stacks
	DS_BUILD_OPS=0 DS_ACCELERATOR=cpu $(BIN)/python -m pip install --quiet --no-compile --no-deps --target build/stacks --requirement $<
	$(BIN)/python -m pip install --quiet --no-compile --no-deps --target build/stacks \
		--python-version 3.12 --only-binary :all: --ignore-requires-python megatron-core==0.21.0 axolotl==0.21.0
	touch $@

# Against the real programs in tests/systems, on loopback. Slurm is installed with apt, and needs root.
SYSTEMS ?= $(sort $(dir $(wildcard tests/systems/*/test_*.py)))
test-systems: .venv/.dev
	for suite in $(SYSTEMS); do $$suite/install && $(BIN)/pytest -q $$suite $(ARGS) || exit; done

# Lists the files with lines that no test runs; htmlcov/index.html shows the lines.
coverage:
	RIDGELINE_PURE_PYTHON=1 $(MAKE) test ARGS="--cov --cov-report term --cov-report html $(ARGS)"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python tools/make_docs.py

refit: .venv/.dev
	$(BIN)/python -m ridgeline._fit.refit $(PARTS) $(if $(KERNELS),--kernels $(KERNELS))
	$(BIN)/python tools/make_docs.py

rescore: .venv/.dev
	$(BIN)/python -m ridgeline._fit.refit --rescore $(PARTS)
	$(BIN)/python tools/make_docs.py

# Renews constraints.txt with the newest versions that pyproject.toml allows.
pins:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet --editable ".[dev]"
	build/pins/bin/pip freeze --exclude-editable >build/pins/frozen.txt
	{ echo '# The versions that make and CI install. Renew them with: make pins'; sed 's/+.*//' build/pins/frozen.txt; } >constraints.txt
	rm -r build/pins

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: $(INSTALLED_FROM) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	$(COMPILE)
	touch $@

.venv/.ui: $(INSTALLED_FROM) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[ui]"
	$(COMPILE)
	touch $@ .venv/.base

.venv/.dev: $(INSTALLED_FROM) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(COMPILE)
	touch $@ .venv/.base .venv/.ui
