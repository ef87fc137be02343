/* atomic/uct: OpenSHMEM's atomics, for a job that runs on spml/uct. */
#include "oshmem_config.h"

#include "oshmem/constants.h"
#include "oshmem/mca/atomic/atomic.h"
#include "oshmem/mca/spml/base/base.h"

#include "common/plugin_loader.h"
#include "btl_uct.h"
#include "common/host_symbols.h"

#include <string.h>

static __typeof__(mca_spml_uct_atomic) *atomic;

#define FORWARD(fetched, op, expected, blocking)                                                   \
    {                                                                                              \
        atomic((struct spml_uct_context *) context, target, fetched, value, size, pe, SPML_UCT_ATOMIC_##op, expected, blocking); \
        return OSHMEM_SUCCESS;                                                                     \
    }
#define OPERAND uint64_t value, size_t size, int pe
#define UNUSED __attribute__((unused))

#define PLAIN(slot, op) static int do_##slot(shmem_ctx_t context, void *target, OPERAND) FORWARD(NULL, op, 0, true)
#define FETCHING(slot, op) static int do_##slot(shmem_ctx_t context, void *target, void *old, OPERAND) FORWARD(old, op, 0, true)
#define LATER(slot, op)                                                                            \
    static int do_##slot##_nb(shmem_ctx_t context, void *old, void *target, UNUSED void *spare, OPERAND) FORWARD(old, op, 0, false)

#define PLAIN_SLOTS(X) X(add, ADD) X(and, AND) X(or, OR) X(xor, XOR)
#define FETCHING_SLOTS(X) X(fadd, ADD) X(fand, AND) X(for, OR) X(fxor, XOR) X(swap, SWAP)

PLAIN_SLOTS(PLAIN)
FETCHING_SLOTS(FETCHING)
static int do_cswap(shmem_ctx_t context, void *target, uint64_t *old, uint64_t expected, OPERAND)
    FORWARD(old, COMPARE_SWAP, expected, true)

#if OSHMEM_MAJOR_VERSION >= 5
FETCHING_SLOTS(LATER)
static int do_cswap_nb(shmem_ctx_t context, void *old, void *target, UNUSED uint64_t *spare, uint64_t expected, OPERAND)
    FORWARD(old, COMPARE_SWAP, expected, false)
#    define FILL_LATER(slot, op) module.atomic_##slot##_nb = do_##slot##_nb;
#else
#    define FILL_LATER(slot, op)
#endif

static int startup(bool progress_threads, bool threads)
{
    const mca_spml_base_component_t *spml = host_need("mca_spml_base_selected_component");
    (void) progress_threads, (void) threads;
    return strcmp(spml->spmlm_version.mca_component_name, "uct") ? OSHMEM_ERR_NOT_AVAILABLE : OSHMEM_SUCCESS;
}

static int finalize(void)
{
    return OSHMEM_SUCCESS;
}

static mca_atomic_base_module_t *query(int *priority)
{
    static mca_atomic_base_module_t module;
    /* The host copies the module and releases it, which must not free it. */
    module.super.obj_reference_count = 2;
    atomic = plugin_need("mca_spml_uct_atomic");
#define FILL(slot, op) module.atomic_##slot = do_##slot;
    PLAIN_SLOTS(FILL) FETCHING_SLOTS(FILL) FILL(cswap, ) FETCHING_SLOTS(FILL_LATER) FILL_LATER(cswap, )
    *priority = 100;
    return &module;
}

__attribute__((visibility("default"))) mca_atomic_base_component_t mca_atomic_uct_component = {
    .atomic_version = {MCA_ATOMIC_BASE_VERSION_2_0_0, .mca_component_name = "uct",
                       MCA_BASE_MAKE_VERSION(component, OSHMEM_MAJOR_VERSION, OSHMEM_MINOR_VERSION, OSHMEM_RELEASE_VERSION)},
    .atomic_startup = startup,
    .atomic_finalize = finalize,
    .atomic_query = query,
};
