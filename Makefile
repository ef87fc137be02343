# `make help` lists the targets.

MPICC ?= mpicc
CARGO ?= cargo
ifndef OMPI
OMPI := $(shell $(MPICC) --showme:version 2>&1 | sed -n 's/.*Open MPI \([0-9]*\.[0-9]*\).*/\1/p')
endif

PLUGIN := target/plugin/$(OMPI)
STUB = $(CC) -std=gnu11 -O2 -Wall -Wextra -Werror -shared -fPIC -fvisibility=hidden -Wl,-z,nodelete -Wl,-Bsymbolic \
	$$OMPI_CFLAGS ompi-plugin/stub.c

.PHONY: plugin header

plugin: ## Build target/plugin/$(OMPI); OMPI=4.1 or 5.0, OMPI_HEADERS=DIR
	@set -e; OMPI_CFLAGS=$$(scripts/ompi-cflags '$(OMPI)' '$(MPICC)' '$(OMPI_HEADERS)'); export OMPI_CFLAGS; \
	$(CARGO) build --release --locked --features ompi-$(subst .,-,$(OMPI)); \
	mkdir -p $(PLUGIN); \
	install -C -m 644 target/release/libbtl_uct.so $(PLUGIN)/mca_btl_uct.so; \
	$(STUB) -DSTUB_NAME=uctrs -o $(PLUGIN)/mca_btl_uctrs.so; \
	$(STUB) -DSTUB_NAME=uct -o $(PLUGIN)/libbtl_uct_preload.so

header: ## Write include/btl_uct.h again
	WRITE_HEADER=1 $(CARGO) test --test header
