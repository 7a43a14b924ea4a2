# Every target sets up .venv first. Choose the interpreter with `make PYTHON=python3.12 ...`.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: setup demo test test-all lint

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

# Warm-up and billiard on the built-in digits, with pretrained DINOv2.
demo: $(READY)
	$(BIN)/carom train arch.image_size=56

test: $(READY)
	$(BIN)/pytest -m 'not slow'

test-all: $(READY)
	$(BIN)/pytest

lint: $(READY)
	$(BIN)/ruff check src tests
	$(BIN)/ruff format --check src tests
	$(BIN)/mypy
	$(BIN)/lint-imports
