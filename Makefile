# `make help` lists the targets.

MPICC ?= mpicc
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
PROFILE ?= release
FUZZ_SECONDS ?= 60
FUZZ_SEED ?= 1
BTL_UCT_CACHE ?= $(HOME)/.cache/btl-uct
# Expanded late, because `make demo` may first have to install MPICC.
OMPI ?= $(shell '$(MPICC)' --showme:version 2>&1 | sed -n 's/.*Open MPI \([0-9]*\.[0-9]*\).*/\1/p')

SERIES := 4.1 5.0
OUTPUT := $(or $(CROSS_OUTPUT),target)
PLUGIN = $(OUTPUT)/plugin/$(OMPI)
DIST := target/dist
CROSSES := $(filter x86_64,$(shell uname -m))
NEED := CARGO='$(CARGO)' MPICC='$(MPICC)' scripts/install-host
OLD_RUST = $(BTL_UCT_CACHE)/rust-$(shell sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
FUZZ = PATH='$(BTL_UCT_CACHE)/cargo/bin':"$$PATH" $(CARGO) fuzz
FUZZ_BUILD = --sanitizer none --target-dir '$(CARGO_TARGET_DIR)/fuzz'
PYTHON := '$(BTL_UCT_CACHE)/venv/bin/python'

# These targets install the system packages that they need. Any other asks first.
UNASKED := demo test% lint conformance soak bench race asan schedules loom fuzz old-rust checkers
export ASK_FIRST ?= $(if $(filter $(UNASKED),$(MAKECMDGOALS)),,yes)

# With PORTABLE=yes, the plugin and the command run on glibc 2.28.
export PORTABLE ?= $(if $(filter dist rpm test-all,$(MAKECMDGOALS)),yes)
export BTL_UCT_CACHE
TARGET_CC = $(if $(PORTABLE),$(CURDIR)/scripts/cc-glibc-2.28,$(CC))
BUILD = $(CARGO) rustc --profile $(PROFILE) --locked --target-dir '$(CARGO_TARGET_DIR)'
LINKER = $(if $(PORTABLE),-- -C linker='$(TARGET_CC)')
BUILT = $(CARGO_TARGET_DIR)/$(CARGO_BUILD_TARGET)/$(PROFILE:dev=debug)

MAKEFLAGS += --no-print-directory
.DEFAULT_GOAL := plugin
# The series share cargo's output file, and MPI jobs need the cores to themselves.
.NOTPARALLEL:
.PHONY: help demo plugin plugins command install uninstall deb rpm arm dist test test-all lint test-mpi test-failover test-arm test-gpu test-verbs \
	conformance soak bench race asan schedules loom fuzz old-rust header clean toolchain mpi own hosts checkers

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' Makefile

demo: toolchain mpi plugin command ## Build, and run examples/demo.c over the plugin
	@scripts/demo '$(OMPI)' '$(MPICC)'

plugin: toolchain ## Build target/plugin/<series>; OMPI=4.1|5.0|6.0, MPICC=, OMPI_HEADERS=DIR, PROFILE=dev
	@set -e; OMPI_CFLAGS=$$(scripts/ompi-cflags '$(OMPI)' '$(MPICC)' '$(OMPI_HEADERS)'); export OMPI_CFLAGS CC='$(TARGET_CC)'; \
	$(BUILD) --lib --features ompi-$(subst .,-,$(OMPI)) $(LINKER); \
	install -D -C -m 644 '$(BUILT)/libbtl_uct.so' '$(PLUGIN)/mca_btl_uct.so'; \
	scripts/build-components '$(PLUGIN)'

command: toolchain ## Build target/command/btl-uct
	@$(BUILD) --package btl-uct-cli $(LINKER)
	@install -D -C '$(BUILT)/btl-uct' $(OUTPUT)/command/btl-uct

plugins: ## Build the plugin for both series
	@set -e; for series in $(SERIES); do $(MAKE) plugin OMPI=$$series; done

install: plugin command ## Install for MPICC, once a job has run on it; PREFIX=, COMPONENT_DIR=, DESTDIR=
	@scripts/install '$(OMPI)' '$(MPICC)' '$(PREFIX)' '$(COMPONENT_DIR)' '$(DESTDIR)'

uninstall: ## Undo make install; PREFIX=, COMPONENT_DIR=, DESTDIR=
	@scripts/uninstall '$(PREFIX)' '$(COMPONENT_DIR)' '$(DESTDIR)'

deb: plugin command ## Build a Debian package in target/dist; OMPI=
	@scripts/build-deb '$(OMPI)' $(DIST)

rpm: plugins command ## Build an RPM for both series in target/dist
	@$(NEED) rpm
	@scripts/build-rpm $(DIST)

arm: ## On x86-64, build both plugins and the command for aarch64, in target/aarch64
	@$(if $(CROSSES),scripts/for-arm make plugins command)

dist: plugins command arm ## Build a tarball for both series in target/dist, and on x86-64 one for aarch64 too
	@scripts/build-tarball $(DIST)
	@$(if $(CROSSES),scripts/for-arm scripts/build-tarball $(DIST))

test: toolchain own plugin ## Test on this machine's own Open MPI, in about 10 minutes
	$(CARGO) test --locked --workspace
	$(PYTHON) -m pytest tests/mpi tests/connectx --hosts own

test-all: test hosts plugins command ## The same, then every other host and tool: all that CI tests
	@$(NEED) guest suites pypi rpm slurm arm
	scripts/meanwhile '$(MAKE) arm' $(PYTHON) -m tests.conformance --quick
	scripts/meanwhile '$(MAKE) old-rust checkers PORTABLE=' $(PYTHON) -m pytest --hosts others
	$(PYTHON) -m pytest tests/verbs -m short
	$(PYTHON) -m pytest tests/arm -m short
	$(PYTHON) -m pytest tests/asan
	$(MAKE) race loom fuzz FUZZ_SECONDS=10 PORTABLE=

lint: toolchain ## Check the Rust, C, shell and Python
	@$(NEED) debian12 venv lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) clippy --locked --workspace --all-targets --features plugin -- -D warnings
	scripts/lint-c
	git grep --untracked -lzE '^(#!/bin/(ba)?sh|# shellcheck shell=)' -- ':!*.md' ':!*.py' ':!*.rs' | xargs -0 shellcheck -x
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

test-mpi: hosts plugins ## Run tests/mpi on every host
	$(PYTHON) -m pytest tests/mpi

test-failover: hosts plugins ## Cut a NIC 200 times, and a TCP interface as often
	CUTS=200 $(PYTHON) -m pytest tests/mpi/test_failover.py

# qemu-user has no process_vm_readv.
NEED_CMA := onesided::cma::a_message_that_is_exposed onesided::cma::a_put_of_any_size scopes::cma_reaches

test-arm: own ## Run the Rust tests, and MPI and OpenSHMEM programs, for aarch64 under qemu-user
	@$(NEED) arm
	scripts/for-arm make plugin OMPI=4.1
	scripts/for-arm cargo test --locked --workspace -- $(addprefix --skip ,$(NEED_CMA))
	$(PYTHON) -m pytest tests/arm

test-gpu: toolchain ## Run the device programs on a real GPU, and time them; TEST_OMPI=PREFIX of a 5.0 with CUDA or ROCm
	@$(NEED) venv
	$(MAKE) plugin OMPI=5.0 $(if $(TEST_OMPI),MPICC='$(TEST_OMPI)/bin/mpicc')
	REAL_GPU=1 $(PYTHON) -m pytest tests/mpi/test_device_buffers.py -k 'not nic'
	REAL_GPU=1 $(PYTHON) -m benches gpu

test-verbs: hosts plugins ## Run all of tests/verbs, over Soft-RoCE in a guest
	@$(NEED) guest
	$(PYTHON) -m pytest tests/verbs

conformance: hosts plugins ## Run other people's MPI suites; CONFORMANCE_ARGS=
	@$(NEED) suites
	$(PYTHON) -m tests.conformance $(CONFORMANCE_ARGS)

soak: hosts plugins ## Run mixed traffic for a long time; SOAK_ARGS=
	@$(NEED) guest
	$(PYTHON) -m tests.soak $(SOAK_ARGS)

bench: ## Compare with Open MPI's other transports; BENCH_ARGS=
	@$(NEED) debian12 conda venv intel-mpi $(filter applications,$(BENCH_ARGS))
	@$(MAKE) plugins
	$(PYTHON) -m benches $(BENCH_ARGS)

race: toolchain hosts ## Look for data races
	scripts/race-check

asan: toolchain ## Run the C programs with the plugin under AddressSanitizer
	@$(NEED) debian12 conda venv
	scripts/build-asan
	$(PYTHON) -m pytest tests/asan

schedules: toolchain ## Simulate every collective for 2 to 1,025 ranks and each root
	EVERY_SCHEDULE=1 $(CARGO) test --locked --release --test schedule

loom: toolchain ## Check the models of the threaded code
	LOOM_MAX_PREEMPTIONS=$${LOOM_MAX_PREEMPTIONS:-3} $(CARGO) test --locked --test loom

fuzz: toolchain ## Run each target of fuzz/ for FUZZ_SECONDS; FUZZ_SEED=
	@$(NEED) fuzz
	@set -e; targets=$$($(FUZZ) list); \
	for target in $$targets; do \
		$(FUZZ) run $(FUZZ_BUILD) $$target -- -seed=$(FUZZ_SEED) -max_total_time=$(FUZZ_SECONDS); \
	done

old-rust: toolchain ## Build both plugins, and check the command, with the oldest Rust that Cargo.toml promises
	@$(NEED) old-rust
	@set -e; for series in $(SERIES); do \
		RUSTC='$(OLD_RUST)/bin/rustc' $(MAKE) plugin OMPI=$$series PROFILE=dev CARGO='$(OLD_RUST)/bin/cargo' \
			CARGO_TARGET_DIR='$(CARGO_TARGET_DIR)/old-rust' PLUGIN="target/old-rust/plugin/$$series"; \
	done
	RUSTC='$(OLD_RUST)/bin/rustc' '$(OLD_RUST)/bin/cargo' check --locked --target-dir '$(CARGO_TARGET_DIR)/old-rust' --package btl-uct-cli

header: toolchain ## Write include/btl_uct.h again
	WRITE_HEADER=1 $(CARGO) test --locked --test header

clean: ## Remove what was built; the hosts in the cache stay
	$(if $(filter-out target,$(CARGO_TARGET_DIR)),$(CARGO) clean --target-dir '$(CARGO_TARGET_DIR)')
	rm -rf target

toolchain:
	@CC='$(CC)' $(NEED) build $(if $(PORTABLE),sysroot)

# Only builds what race, asan and fuzz run.
checkers: toolchain
	@$(NEED) fuzz
	scripts/build-asan
	scripts/race-check --list
	$(FUZZ) build $(FUZZ_BUILD)

mpi:
	@$(NEED) mpi

own:
	@$(NEED) own venv

hosts: toolchain
	@$(NEED) debian12 conda conda-4.1.6 conda-5.0.3 debian13 venv
