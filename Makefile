PYTHON ?= python3
BIN := .venv/bin

# For the test-* targets: the newest Python, as a version or a path, and the tests to run.
NEWEST_PYTHON ?= 3.14
TESTS ?=
EXTRAS := cluster delta excel netcdf remote root stats
UV := .venv/uv/bin/uv
PYTEST := -m pytest -q -n auto --maxprocesses 4 --dist loadgroup $(TESTS)

.PHONY: demo test test-versions test-lowest test-newest lint reference bench-setup

demo: .venv/installed
	$(BIN)/dratio demo

# Many tests start a process, which would otherwise compile the package again if it may not write.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q dratio
	$(BIN)/python $(PYTEST)

test-versions: test-lowest test-newest

# The product's own requirements are held at their lowest versions. The test tools are not.
test-lowest: $(UV)
	$(UV) venv -q --clear --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')" .venv/lowest
	$(UV) pip compile -q --python .venv/lowest --resolution lowest-direct pyproject.toml \
		$(EXTRAS:%=--extra %) > .venv/lowest/versions.txt
	$(UV) pip install -q --python .venv/lowest -c .venv/lowest/versions.txt -e '.[dev]'
	.venv/lowest/bin/python .ci/check_lowest.py
	.venv/lowest/bin/python $(PYTEST)

test-newest: $(UV)
	$(UV) venv -q --clear --python "$(NEWEST_PYTHON)" .venv/newest
	$(UV) pip install -q --python .venv/newest -e '.[dev]'
	.venv/newest/bin/python --version
	.venv/newest/bin/python $(PYTEST)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/installed-dev
	$(BIN)/python docs/reference.py

bench-setup: .venv/installed-bench

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(UV): | $(BIN)/python
	$(PYTHON) -m venv .venv/uv
	.venv/uv/bin/python -m pip install -q uv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@ .venv/installed
