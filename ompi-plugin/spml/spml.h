/* The functions that spml/uct calls, in the plugin and in Open MPI. The tables are static, so that a put
 * or get reaches its pointer with one load: spml/uct must stay one translation unit. */
#pragma once

#include "oshmem_config.h"

#include "oshmem/constants.h"
#include "oshmem/mca/spml/base/base.h"
#include "oshmem/mca/spml/spml.h"
#include "oshmem/runtime/runtime.h"
#include "shmem.h"

#include "btl_uct.h"
#include "common/host_symbols.h"

#define PLUGIN_FUNCTIONS(X)                                                                        \
    X(open) X(register) X(deregister) X(learn_key) X(prepare_close) X(close) X(create_context)        \
    X(destroy_context) X(quiet) X(fence) X(put) X(get) X(atomic) X(put_signal) X(pointer)          \
    X(check_wait) X(refuse)
#define HOST_SYMBOLS(X)                                                                            \
    X(mca_spml_base_wait) X(mca_spml_base_wait_nb) X(mca_spml_base_test)                           \
    X(mca_spml_base_oob_get_mkeys) X(mca_spml_base_rmkey_free) X(mca_spml_base_memuse_hook)        \
    X(oshmem_ctx_default) X(oshmem_comm_world) X(oshmem_mpi_thread_provided)                       \
    X(oshmem_shmem_allgather) X(shmem_addr_accessible) X(shmem_my_pe) X(shmem_n_pes)               \
    X(opal_progress) X(PMPI_Send) X(PMPI_Recv) X(ompi_mpi_byte)

/* Each member ends in an underscore, because `register` is a keyword. */
static struct {
#define MEMBER(name) __typeof__(mca_spml_uct_##name) *name##_;
    PLUGIN_FUNCTIONS(MEMBER)
} plugin;

static struct {
    HOST_SYMBOLS(POINTER_TO)
} host;

#define PLUGIN_CONTEXT(context) ((struct spml_uct_context *) (context))
