PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile
PYTEST := $(BIN)/python -m pytest -n auto --dist loadfile
TORCH := torch==2.13.0
# Few of the installed modules are ever imported, so each is compiled on first use instead.
unexport PYTHONDONTWRITEBYTECODE

RUNTIME := $(shell find kernels/edge_gru_kernels/csrc -name '*.[ch]')
C_FILES = $(shell find bench edge_gru examples export kernels tests -name '*.[ch]' -not -path '*/templates/*')
COMPILERS ?= gcc clang
WARNINGS := -std=c99 -O2 -Wall -Wextra -Wpedantic -Wshadow -Wvla -Wstrict-prototypes -Werror

.PHONY: demo test test-slow lint format clean

demo: .venv/.built
	$(BIN)/python examples/demo/run.py

test: .venv/.dev .venv/.built
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/.dev .venv/.built
	$(PYTEST) -m slow $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	set -e; for cc in $(COMPILERS); do for file in $(filter %.c,$(RUNTIME)); do \
	    $$cc $(WARNINGS) $(addprefix -I,$(sort $(dir $(RUNTIME)))) -c $$file -o /dev/null; done; done

format: .venv/.dev
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(C_FILES)

clean:
	rm -rf .venv build dist *.egg-info kernels/edge_gru_kernels/_native.*so

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

# An editable install compiles the extension, so it is repeated when the C changes.
.venv/.built: pyproject.toml setup.py kernels/edge_gru_kernels/build.py $(RUNTIME) | .venv/pyvenv.cfg
	$(PIP) $(TORCH) --editable ".[export]"
	touch $@

.venv/.dev: pyproject.toml | .venv/pyvenv.cfg
	$(PIP) $(TORCH) --editable ".[dev]"
	touch $@ .venv/.built
