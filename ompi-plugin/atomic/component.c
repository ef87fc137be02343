/* atomic/uct: OpenSHMEM's atomics, for a job that runs on spml/uct. */
#include "atomic/atomic.h"

#include "oshmem/mca/spml/base/base.h"

#include "common/host_symbols.h"
#include "common/plugin_loader.h"
#include "series_atomic.h"

#include <string.h>

#define PLAIN(slot, op) static int do_##slot(shmem_ctx_t context, void *target, OPERAND) FORWARD(NULL, op, 0, true)
#define FETCHING(slot, op) static int do_##slot(shmem_ctx_t context, void *target, void *old, OPERAND) FORWARD(old, op, 0, true)

PLAIN_SLOTS(PLAIN)
FETCHING_SLOTS(FETCHING)
static int do_cswap(shmem_ctx_t context, void *target, uint64_t *old, uint64_t expected, OPERAND)
    FORWARD(old, COMPARE_SWAP, expected, true)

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
    /* Open MPI copies the module and then releases it. The second reference keeps it from freeing a static. */
    module.super.obj_reference_count = 2;
    atomic = plugin_need("mca_spml_uct_atomic");
#define FILL(slot, op) module.atomic_##slot = do_##slot;
    PLAIN_SLOTS(FILL) FETCHING_SLOTS(FILL) FILL(cswap, )
    series_fill_atomic(&module);
    *priority = 100;
    return &module;
}

__attribute__((visibility("default"))) mca_atomic_base_component_t mca_atomic_uct_component = {
    .atomic_version = {MCA_ATOMIC_BASE_VERSION_2_0_0, .mca_component_name = "uct",
                       OUR_VERSION},
    .atomic_startup = startup,
    .atomic_finalize = finalize,
    .atomic_query = query,
};
