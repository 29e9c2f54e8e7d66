# Every target does the set-up that it needs, into .venv and build/, and only once.

PYTHON ?= python3
CLANG_FORMAT ?= clang-format-22
CLANG_TIDY ?= clang-tidy-22
export PYTHON

BIN := .venv/bin
PIP_BUILD := --no-build-isolation --no-deps --config-settings=build-dir=build/dev

CORE_FILES := CMakeLists.txt $(sort $(shell find cmake include lib -type f -not -name '.*'))
CXX_FILES := $(filter %.c %.cpp %.h,$(CORE_FILES)) $(wildcard python/tegula/_export/runtime/*.h)
PYTHON_FILES := $(sort $(shell find python -name '*.py'))

# What the build and the package need, and the extras that are given as arguments.
PRINT_REQUIREMENTS := import sys, tomllib; \
  toml = tomllib.load(open("pyproject.toml", "rb")); project = toml["project"]; \
  extras = (x for name in sys.argv[1:] for x in project["optional-dependencies"][name]); \
  print(*toml["build-system"]["requires"], *project["dependencies"], *extras, sep="\n")

BASE_STAMP := .venv/requirements-base.stamp
DEV_STAMP := .venv/requirements-dev.stamp
# Only a GPU needs torch, for its tensors.
DEMO_STAMP := $(if $(shell command -v nvidia-smi),.venv/requirements-torch.stamp)
# The name changes when a file is added or removed, which no modification time shows.
BUILD_STAMP := build/dev/$(firstword $(shell echo $(CORE_FILES) $(PYTHON_FILES) | cksum)).stamp

.PHONY: demo test build lint format wheel wheels benchmark toolchain test-toolchain lint-toolchain
.NOTPARALLEL:

demo: $(DEMO_STAMP) $(BUILD_STAMP)
	@echo "==> Running the demo"
	$(BIN)/python examples/gemm.py

test: test-toolchain build
	$(BIN)/lit --succinct --verbose test
	$(BIN)/pytest --quiet -n logical --dist worksteal

build: $(DEV_STAMP) $(BUILD_STAMP)

lint: lint-toolchain build
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(CLANG_FORMAT) --dry-run --Werror $(CXX_FILES)
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/python tools/run_clang_tidy.py --clang-tidy $(CLANG_TIDY)

format: lint-toolchain $(DEV_STAMP)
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
.venv/requirements-%.stamp: pyproject.toml | $(BIN)/pip
	@echo "==> Installing Python packages into .venv"
	@$(BIN)/python -c '$(PRINT_REQUIREMENTS)' $(filter-out base,$*) > .venv/requirements-$*.txt
	$(BIN)/pip install --requirement .venv/requirements-$*.txt
	@touch $@

# The stamp bears the time at which the build began, so an edit made during it is not missed.
$(BUILD_STAMP): $(BASE_STAMP) $(CORE_FILES) | toolchain
	@echo "==> Building the compiler; the first time, that takes three or four minutes on two cores"
	@mkdir -p build/dev && rm -f build/dev/*.stamp && touch build/dev/started
	$(BIN)/pip install --verbose $(PIP_BUILD) --editable .
	@mv build/dev/started $@
