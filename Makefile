ENV ?= .venv
BIN := $(abspath $(ENV))/bin
READY := $(ENV)/.ready
# Those of the wheel, since the folder may also hold a user's own.
NOTEBOOKS := $(addprefix notebooks/,$(shell sed -n 's|^"notebooks/\([^"]*\)" =.*|\1|p' pyproject.toml))

export PATH := $(BIN):$(PATH)
# Otherwise a user's own python3 kernel would shadow the environment's.
export JUPYTER_PREFER_ENV_PATH := 1

# Two test processes with one thread each.
PYTEST := OMP_NUM_THREADS=1 "$(BIN)/python" -m pytest --numprocesses 2

.PHONY: lab test test-slow test-all lint notebooks benchmarks gpu environment

lab: $(READY)
	"$(BIN)/jupyter" lab $(if $(filter 0,$(shell id -u)),--allow-root) $(ARGS) $(firstword $(NOTEBOOKS)) --ServerApp.root_dir=.

test: $(READY)
	$(PYTEST) -m "not slow"
	$(PYTEST) --dist loadscope --nbval-lax --nbval-current-env --nbval-cell-timeout 300 $(NOTEBOOKS)

test-slow: $(READY)
	$(PYTEST) -m slow

test-all: test test-slow

lint: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

notebooks: $(READY)
	"$(BIN)/python" scripts/refresh_notebooks.py $(NOTEBOOKS)

benchmarks: $(READY)
	"$(BIN)/python" -m pip install --quiet botorch celerite2 george greenlet playwright
	for name in $(or $(ONLY),exact_gp long_series svgp svgp_scale scan_evaluation tuning optimisers background unfolding tradeoffs classification deep campaign interfaces sliders); do "$(BIN)/python" benchmarks/$$name.py || exit; done

gpu: $(READY)
	GPNB_DEVICE=$(or $(DEVICE),cuda) "$(BIN)/python" -m pytest tests/test_gpu.py
	"$(BIN)/python" benchmarks/gpu.py $(DEVICE)

environment: $(READY)

$(READY): environment.yml pyproject.toml
	scripts/environment.sh "$(abspath $(ENV))"
	touch $@
