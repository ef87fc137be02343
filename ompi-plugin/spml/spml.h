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

#include <stdarg.h>
#include <stdio.h>

#define PLUGIN_FUNCTIONS(X)                                                                        \
    X(open) X(register) X(deregister) X(learn_key) X(prepare_close) X(close) X(create_context)        \
    X(destroy_context) X(quiet) X(fence) X(put) X(get) X(atomic) X(put_signal) X(pointer)          \
    X(check_wait) X(refuse) X(team_of)
#define HOST_SYMBOLS(X)                                                                            \
    X(mca_spml_base_wait) X(mca_spml_base_wait_nb) X(mca_spml_base_test)                           \
    X(mca_spml_base_oob_get_mkeys) X(mca_spml_base_rmkey_free) X(mca_spml_base_memuse_hook)        \
    X(oshmem_ctx_default) X(oshmem_comm_world) X(oshmem_mpi_thread_provided)                       \
    X(oshmem_shmem_allgather) X(shmem_addr_accessible) X(shmem_my_pe) X(shmem_n_pes)               \
    X(opal_progress) X(PMPI_Send) X(PMPI_Recv) X(ompi_mpi_byte) X(ompi_mpi_comm_self)              \
    X(PMPI_Comm_create_keyval) X(PMPI_Comm_set_attr)

/* Each member ends in an underscore, because `register` is a keyword. */
static struct {
#define MEMBER(name) __typeof__(mca_spml_uct_##name) *name##_;
    PLUGIN_FUNCTIONS(MEMBER)
} plugin;

static struct {
    HOST_SYMBOLS(POINTER_TO)
} host;

#define PLUGIN_CONTEXT(context) ((struct spml_uct_context *) (context))

/* Ends the job with a message that names the running routine, or else `routine`. */
__attribute__((format(printf, 2, 3))) static inline _Noreturn void refuse(const char *routine, const char *format, ...)
{
    char why[200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why, sizeof why, format, arguments);
    va_end(arguments);
    plugin.refuse_(routine, why);
    __builtin_unreachable();
}

/* Ends the job unless another PE could ever make the comparison true of `len` bytes. */
static inline void check_wait(void *address, size_t len, int comparison)
{
    bool is_valid = comparison == SHMEM_CMP_EQ || comparison == SHMEM_CMP_NE || comparison == SHMEM_CMP_GT
                    || comparison == SHMEM_CMP_GE || comparison == SHMEM_CMP_LT || comparison == SHMEM_CMP_LE;
    plugin.check_wait_(address, len, comparison, is_valid);
}

/* `pes` numbers the PEs of `team`, unless it is null. */
static inline shmem_ctx_t new_context(long options, void *team, const int *pes, int size)
{
    bool one_at_a_time = options & (SHMEM_CTX_PRIVATE | SHMEM_CTX_SERIALIZED);
    return (shmem_ctx_t) plugin.create_context_(!one_at_a_time && *host.oshmem_mpi_thread_provided == SHMEM_THREAD_MULTIPLE, team, pes, size);
}
