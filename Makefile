PYTHON ?= python3
BIN := .venv/bin
DEMO := runs/demo

.PHONY: demo docs test lint format bench

demo: .venv/.installed
	rm -rf $(DEMO)
	$(BIN)/graphtrust fit -c configs/demo.yaml --run_dir $(DEMO)
	$(BIN)/graphtrust forget --run_dir $(DEMO) --nodes 7
	$(BIN)/graphtrust verify --run_dir $(DEMO)
	$(BIN)/graphtrust certify --run_dir $(DEMO)

test: lint
	$(BIN)/pytest -n 2 --dist worksteal -m "not cuda and not mps"
	$(BIN)/pytest -m cuda --pretend-device cuda

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Speed and scale, written to docs/performance.md. ONLY="privacy scale" runs some of its sections.
bench: .venv/.installed
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks $(ONLY)

# The manual as a site, in build/site. A broken link or anchor, or a page that mkdocs.yml does not list, fails it.
docs: .venv/.installed-docs
	$(BIN)/mkdocs build

format: .venv/.installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e ".[dev]"
	touch $@ .venv/.installed

.venv/.installed-docs: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e ".[docs]"
	touch $@ .venv/.installed
