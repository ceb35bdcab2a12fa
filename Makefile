# torch's default Linux wheel brings gigabytes of CUDA, so its CPU build is tried first. `make TORCH=default` skips that.
TORCH ?= cpu
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
# The pinned torch exists for the final releases of these Pythons.
IS_FIT := 'import sys; v = sys.version_info; sys.exit(not ((3, 11) <= v < (3, 15) and v.releaselevel == "final"))'
PYTHON ?= $(shell for each in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$each -c $(IS_FIT) 2>/dev/null && echo $$each && exit; done; echo python3)
LABS := $(patsubst reference/%/lab.toml,%,$(wildcard reference/*/lab.toml))
GRADER_BASE_IMAGE ?= python:3.11-slim-bookworm
BIN := .venv/bin
PIP := $(BIN)/pip install --constraint constraints.txt

.PHONY: grade install samples test lint test-long test-docker test-browser test-wheel verify bench wheels

grade: samples
	$(BIN)/grader grade submissions/sample/*.tar.gz --lab reference/l4 --out results/sample

install: .venv/installed

samples: install
	@for class in submissions/sample*; do $(BIN)/python submissions/pack.py $$class || exit; done

test: lint
	$(BIN)/pytest -n 2 --dist loadfile -m "not (long or docker or browser or wheel)"
	@echo "Skipped: make test-docker (needs a Docker engine), test-browser (needs Chromium), test-long and test-wheel."

test-long: .venv/tools
	$(BIN)/pytest -n 2 --dist loadfile -m "long and not docker"

lint: .venv/tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-docker: .venv/tools
	@docker info >/dev/null || { echo "No Docker engine answers. See: $(BIN)/grader doctor"; exit 1; }
	$(BIN)/pytest -m "docker and not wheel"

test-browser: .venv/tools
	@command -v chromium >/dev/null || { echo "Chromium is missing. Run: sudo apt-get install chromium"; exit 1; }
	$(BIN)/pytest -m browser

test-wheel: .venv/tools
	$(BIN)/pytest -m wheel

verify: install
	@for lab in $(LABS); do $(BIN)/grader verify --lab reference/$$lab --junit build/verify-$$lab.xml $(FLAGS) || exit; done

bench: .venv/tools
	$(BIN)/python -m benchmarks $(FLAGS)

# For GRADER_WHEELS. pip runs in the image, since the host's Python, system and architecture select other wheels.
# The result is a tar on stdout: files in a bind mount would belong to the container's user.
WHEEL := /tmp/venv/bin/pip wheel --wheel-dir /tmp/wheels --find-links /tmp/wheels
wheels:
	mkdir -p build wheels
	docker run --rm --user 0 --entrypoint sh --volume "$(CURDIR)/constraints.txt:/constraints.txt:ro" \
		$(if $(LAB),--volume "$$(cd "$(LAB)" && pwd):/lab:ro" --workdir /lab) \
		$(GRADER_BASE_IMAGE) -ec '{ python3 -m venv /tmp/venv; \
		$(if $(filter cpu,$(TORCH)),$(WHEEL) -c /constraints.txt --no-deps --index-url $(TORCH_INDEX) torch;) \
		$(WHEEL) -c /constraints.txt torch numpy pandas scikit-learn matplotlib msgspec pyseccomp tqdm pytest ipython; \
		$(if $(LAB),$(WHEEL) -r requirements.txt numpy pandas scikit-learn matplotlib;) \
		} >&2; tar -C /tmp/wheels -c .' >build/wheels.tar
	tar -C wheels -xf build/wheels.tar
	rm build/wheels.tar

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c $(IS_FIT) 2>/dev/null || { \
		echo "A final release of Python 3.11 to 3.14 is needed. Name one with: make PYTHON=/path/to/python"; \
		echo "On Debian 12 or Ubuntu 24.04, run: sudo apt-get install python3-venv"; \
		echo "Ubuntu 22.04 has only 3.10 and a preview of 3.11. There, run:"; \
		echo "  sudo apt-get install software-properties-common && sudo add-apt-repository ppa:deadsnakes/ppa"; \
		echo "  sudo apt-get install python3.12-venv"; exit 1; }
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || \
		{ echo "Python's venv module is missing. Run: sudo apt-get install $(notdir $(PYTHON))-venv"; exit 1; }
	$(PYTHON) -m venv .venv
ifeq ($(TORCH) $(shell uname),cpu Linux)
	$(PIP) --no-deps --retries 1 --timeout 15 --index-url $(TORCH_INDEX) torch || \
		echo "torch's CPU build cannot be fetched, so torch comes from the usual index. That is a larger download."
endif
	$(PIP) --editable .
	@$(BIN)/python -m compileall -q grader
	@touch $@

.venv/tools: .venv/installed
	$(PIP) --quiet --editable '.[dev]'
	@touch $@
