PYTHON ?= python3
BENCHMARKS ?= speed growth regret held_out start footprint certificates false_alarms contexts widths generative parallel linear unlisted study_intervals learners loading decisions decision_errors
BIN := .venv/bin
# uv lives inside the environment that it manages, so a sync must leave it there.
SYNC := $(BIN)/uv sync --frozen --inexact --quiet

.PHONY: demo test lint bench reference docs dev

demo: $(BIN)/uv
	$(SYNC) --no-dev
	$(BIN)/gapless learn gym:FrozenLake-v1 --until-width 0.1 --out demo --overwrite

# Each of the two workers has one core, on which more threads of BLAS would only wait.
test: dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadgroup

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: dev
	for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py || exit 1; done

reference: dev
	$(BIN)/python docs/generate.py

docs: reference
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest tests/test_docs.py --refresh-docs

# stormpy has wheels for few systems, and building it means building Storm.
dev: $(BIN)/uv
	$(SYNC) --all-extras --no-extra storm
	@$(SYNC) --all-extras --no-build-package stormpy || \
		echo "Skipped the storm extra, so the tests of PRISM, JANI and DRN models will be skipped."

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
