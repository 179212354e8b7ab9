PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

LOCK := $(BIN)/uv pip compile pyproject.toml --extra dev --extra peft --extra ray --universal \
	--python-version 3.11 --no-annotate --custom-compile-command "make lock" --quiet

# Installing compiles nothing, so each test process would compile torch again without a cache.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= \
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder
ifdef SHAPES
PYTEST += -p tests.shapes
endif

.PHONY: install demo report reference test test-slow lint lock check-lock

install: $(INSTALLED)

# The pins are constraints, so pip adds what this machine's build of torch needs, and no more.
$(INSTALLED): requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint requirements.txt --editable ".[dev,peft,ray]"
	touch $@

# Both papers' studies, and then the guard. Sampled replies and forced answers would not fit ten minutes.
demo: install
	$(BIN)/interp run --model HuggingFaceTB/SmolLM2-360M-Instruct --data arithmetic-quiz capitals-quiz \
		--limit 180 --layers 8 12 16 20 24 28 32 --max-new-tokens 32 --answer-samples 0 --samples 0 \
		--force-every 0 --device cpu --out runs/demo
	$(BIN)/interp guard --risk 0.2 --device cpu --out runs/demo

# The reference run's reports, from its saved results, with no model.
report: install
	for part in figures/*/results.json; do $(BIN)/interp report $$(dirname $$part) || exit; done
	$(BIN)/interp report figures

# The two parts of the reference run that need no outside data. docs/results.md has the others.
reference: install
	$(BIN)/python -m experiments.reference papers
	$(BIN)/python -m experiments.reference steering

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock:
	$(LOCK) --output-file requirements.txt

# Resolving again from the pins changes nothing only if they hold all that every platform needs.
check-lock: install
	cp requirements.txt .venv/resolved.txt
	$(LOCK) --output-file .venv/resolved.txt
	diff requirements.txt .venv/resolved.txt
