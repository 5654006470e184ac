PYTHON ?= python3
BIN := .venv/bin

# cpu or cuda. A set-up keeps its choice; a first one takes CUDA only if it sees a GPU.
TORCH ?= $(or $(patsubst .venv/ready-%,%,$(wildcard .venv/ready-*)),$(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda || echo cpu))
LOCK := requirements.lock
PIP := $(BIN)/python -m pip install --quiet

KALDI_BIN ?= .venv/kaldi/bin
AN4 ?= ../shared/corpora/an4

# Interpreters for test-install. By default, micromamba installs them.
PYTHON_VERSIONS := $(shell sed -n 's/.*Python :: \(3\.[0-9]*\).*/\1/p' pyproject.toml)
OLDEST_PYTHON ?= .venv/python$(firstword $(PYTHON_VERSIONS))/bin/python
NEWEST_PYTHON ?= .venv/python$(lastword $(PYTHON_VERSIONS))/bin/python

.PHONY: demo setup test test-long test-recipes test-install lint bench lock

demo: setup
	$(BIN)/snakemake --quiet rules --forcerun scores

test: .venv/triton
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not long and not recipe and not install' $(TESTS)

# The tests that need a scheduler, conda, Kaldi or real speech, and the longest experiments.
# They take three workers for two cores, because the cluster tests mostly wait.
test-long: setup
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m 'long and not recipe' $(TESTS)

# Trains the speaker and TIDIGITS recipes' networks in full.
test-recipes: setup
	$(BIN)/pytest -m recipe $(TESTS)

# Installs senone into new environments, one at a time. It downloads about 10 GB.
test-install: setup $(OLDEST_PYTHON) $(NEWEST_PYTHON)
	OLDEST_PYTHON=$(abspath $(OLDEST_PYTHON)) NEWEST_PYTHON=$(abspath $(NEWEST_PYTHON)) \
		$(BIN)/pytest -m install $(TESTS)

.venv/python%/bin/python: | setup
	micromamba create -qy -p $(CURDIR)/.venv/python$* -c conda-forge python=$*

bench: setup $(KALDI_BIN)/gmm-est
	$(BIN)/python benchmarks/bench.py $(KALDI_BIN) $(AN4) $(if $(STAGES),--stages $(STAGES))

.venv/kaldi/bin/gmm-est: | setup
	micromamba create -qy -p $(CURDIR)/.venv/kaldi -c conda-forge 'kaldi=*=cpu*' time

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow/rules

# Keeps the locked versions, except those of the packages in UPGRADE. They are passed as
# constraints: as preferences, uv would merge the versions that differ between Pythons.
# CUDA's libraries are omitted, because each build of torch requires its own.
lock: | .venv/bin/uv
	sed -e '/^#/d' $(foreach name,$(UPGRADE),-e '/^$(name)==/d') $(LOCK) | \
		$(BIN)/uv pip compile pyproject.toml --all-extras --constraints - --universal \
		--python-version $(firstword $(PYTHON_VERSIONS)) --no-annotate \
		--custom-compile-command 'make lock' >.venv/$(LOCK)
	grep -Ev '^(cuda|nvidia)-' .venv/$(LOCK) >$(LOCK)

# Not through setup, which fails while the lock contradicts pyproject.toml.
.venv/bin/uv:
	$(PYTHON) -m venv .venv
	$(PIP) --constraint $(LOCK) uv

setup: .venv/ready-$(TORCH)

.venv/ready-cpu .venv/ready-cuda: pyproject.toml $(LOCK)
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("senone needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
ifeq ($(TORCH)-$(shell uname),cpu-Linux)
	@# The CPU build is not on PyPI. Take it from pip's own mirrors if they have it.
	sed -n 's/^torch==[^ ]*/&+cpu/p' $(LOCK) >.venv/torch.txt
	$(PIP) --no-deps -r .venv/torch.txt 2>/dev/null || \
		$(PIP) --no-deps -r .venv/torch.txt --index-url https://download.pytorch.org/whl/cpu || \
		echo "No CPU build of torch is within reach, so taking the larger general one."
else
	@# Unlike ==, === does not match an installed CPU build.
	sed -n 's/^torch==/torch===/p' $(LOCK) >.venv/torch.txt
	$(PIP) --no-deps -r .venv/torch.txt
endif
	$(PIP) --constraint $(LOCK) --editable '.[dev]'
	rm -f .venv/ready-*
	touch $@

.venv/triton: .venv/ready-$(TORCH)
	$(PIP) --constraint $(LOCK) --editable '.[triton]'
	touch $@
