/* The spml functions that Open MPI 5.0 is_signal_add for OpenSHMEM 1.5. */
#pragma once

#include "spml/spml.h"

#include <stdio.h>

static bool is_signal_add(int op)
{
    if (op != SHMEM_SIGNAL_ADD && op != SHMEM_SIGNAL_SET) {
        char why[100];
        snprintf(why, sizeof why, "the operation %d is neither SHMEM_SIGNAL_SET nor SHMEM_SIGNAL_ADD", op);
        plugin.refuse_("shmem_put_signal", why);
    }
    return op == SHMEM_SIGNAL_ADD;
}

#define PUT_SIGNAL(name, blocking)                                                                 \
    static int name(shmem_ctx_t context, void *target, size_t size, void *source, uint64_t *signal, uint64_t value, int op, int pe) \
    {                                                                                              \
        plugin.put_signal_(PLUGIN_CONTEXT(context), target, size, source, signal, value, is_signal_add(op), pe, blocking); \
        return OSHMEM_SUCCESS;                                                                     \
    }
PUT_SIGNAL(put_signal, true)
PUT_SIGNAL(put_signal_nb, false)

/* For the team routines, which spml/ucx lacks too. One function can stand in for any signature, because in
 * the C calling convention the caller removes the arguments. */
static int return_not_implemented(void)
{
    return OSHMEM_ERR_NOT_IMPLEMENTED;
}

/* For the routines that have no way to return an error to the program. */
static void abort_not_implemented(void)
{
    plugin.refuse_("A wait or test on several variables", "spml/uct does not implement it");
}

static inline void series_fill_spml(mca_spml_base_module_t *module)
{
    module->spml_put_signal = put_signal;
    module->spml_put_signal_nb = put_signal_nb;
#define FILL(slot, function) module->spml_##slot = (__typeof__(module->spml_##slot)) (void (*)(void)) function;
#define ABORTS(slot) FILL(slot, abort_not_implemented) FILL(slot##_vector, abort_not_implemented)
#define TEAM(slot) FILL(team_##slot, return_not_implemented)
    ABORTS(wait_until_all) ABORTS(wait_until_any) ABORTS(wait_until_some) ABORTS(test_all) ABORTS(test_any) ABORTS(test_some)
    TEAM(sync) TEAM(my_pe) TEAM(n_pes) TEAM(get_config) TEAM(translate_pe) TEAM(split_strided) TEAM(split_2d) TEAM(destroy)
    TEAM(get) TEAM(create_ctx) TEAM(alltoall) TEAM(alltoalls) TEAM(broadcast) TEAM(collect) TEAM(fcollect) TEAM(reduce)
}
