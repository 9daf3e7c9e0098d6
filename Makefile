PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv-lowest
DEMO := runs/demo

.PHONY: demo docs test test-lowest lint format bench

demo: .venv/.installed
	rm -rf $(DEMO)
	$(BIN)/graphtrust fit -c configs/demo.yaml --run_dir $(DEMO)
	$(BIN)/graphtrust forget --run_dir $(DEMO) --nodes 7
	$(BIN)/graphtrust verify --run_dir $(DEMO)
	$(BIN)/graphtrust certify --run_dir $(DEMO)

test: lint
	$(BIN)/pytest -n 2 --dist worksteal -m "not cuda and not mps"
	$(BIN)/pytest -m cuda --pretend-device cuda & cuda=$$!; \
		$(BIN)/pytest -m mps --pretend-device mps -p no:cacheprovider; mps=$$?; wait $$cuda && exit $$mps

# The tests on Python 3.10, with the oldest version of each dependency that pyproject.toml allows.
test-lowest: .venv/.installed-dev
	$(BIN)/uv venv --clear --python 3.10 $(LOWEST)
	$(BIN)/uv pip install --python $(LOWEST) --compile-bytecode --resolution lowest-direct -e .
	$(BIN)/uv pip install --python $(LOWEST) --compile-bytecode build hatchling hypothesis pip pytest pytest-xdist transformers
	$(LOWEST)/bin/pytest -n 2 --dist worksteal -m "not cuda and not mps"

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
