# Every target does the set-up that it needs, into .venv and build/, and only once.

PYTHON ?= python3
CLANG_FORMAT ?= clang-format-22
CLANG_TIDY ?= clang-tidy-22
export PYTHON

BIN := .venv/bin
PIP_BUILD := --no-build-isolation --no-deps -Cbuild-dir=build/dev

CORE_FILES := CMakeLists.txt $(sort $(shell find cmake include lib -type f -not -name '.*'))
CXX_FILES := $(filter %.c %.cpp %.h,$(CORE_FILES)) $(wildcard python/tegula/_export/runtime/*.h)
PYTHON_FILES := $(sort $(shell find python -name '*.py'))

PRINT_REQUIREMENTS := import tomllib; \
  toml = tomllib.load(open("pyproject.toml", "rb")); project = toml["project"]; \
  print(*toml["build-system"]["requires"], *project["dependencies"], \
        *project["optional-dependencies"]["dev"], sep="\n")

VENV_STAMP := .venv/requirements.stamp
# The name changes when a file is added or removed, which no modification time shows.
BUILD_STAMP := build/dev/$(firstword $(shell echo $(CORE_FILES) $(PYTHON_FILES) | cksum)).stamp

.PHONY: demo test build lint format wheel wheels benchmark toolchain test-toolchain lint-toolchain
.NOTPARALLEL:

demo: build
	$(BIN)/python examples/gemm.py

test: test-toolchain build
	$(BIN)/lit --succinct --verbose test
	$(BIN)/pytest --quiet -n logical

build: $(BUILD_STAMP)

lint: lint-toolchain build
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(CLANG_FORMAT) --dry-run --Werror $(CXX_FILES)
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/python tools/run_clang_tidy.py --clang-tidy $(CLANG_TIDY)

format: lint-toolchain $(VENV_STAMP)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(CLANG_FORMAT) -i $(CXX_FILES)

wheel: build
	$(BIN)/pip wheel $(PIP_BUILD) --wheel-dir dist .

wheels: toolchain
	tools/build-wheels.sh

benchmark: build
	$(BIN)/python tools/benchmark.py

toolchain:
	@tools/install-toolchain.sh

test-toolchain:
	@tools/install-toolchain.sh --test

lint-toolchain:
	@tools/install-toolchain.sh --lint

$(BIN)/pip: | toolchain
	$(PYTHON) -m venv .venv

# The build requirements live in .venv too, so that build/dev stays valid between builds.
$(VENV_STAMP): pyproject.toml | $(BIN)/pip
	$(BIN)/python -c '$(PRINT_REQUIREMENTS)' > .venv/requirements.txt
	$(BIN)/pip install --requirement .venv/requirements.txt
	@touch $@

# The stamp bears the time at which the build began, so an edit made during it is not missed.
$(BUILD_STAMP): $(VENV_STAMP) $(CORE_FILES) | toolchain
	@mkdir -p build/dev && rm -f build/dev/*.stamp && touch build/dev/started
	$(BIN)/pip install --verbose $(PIP_BUILD) --editable .
	@mv build/dev/started $@
