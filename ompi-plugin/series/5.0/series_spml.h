/* The spml functions that Open MPI 5.0 adds for OpenSHMEM 1.5. */
#pragma once

#include "spml/spml.h"

#include <stdio.h>

static bool adds(int op)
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
        plugin.put_signal_(OURS(context), target, size, source, signal, value, adds(op), pe, blocking); \
        return OSHMEM_SUCCESS;                                                                     \
    }
PUT_SIGNAL(put_signal, true)
PUT_SIGNAL(put_signal_nb, false)

/* What spml/ucx lacks too. The caller cleans up its arguments, so one function serves many slots. */
static int lacking(void)
{
    return OSHMEM_ERR_NOT_IMPLEMENTED;
}

/* For the calls whose result has no room for an error. */
static void lacking_and_mute(void)
{
    plugin.refuse_("A wait or test on several variables", "spml/uct does not implement it");
}

static inline void series_fill_spml(mca_spml_base_module_t *module)
{
    module->spml_put_signal = put_signal;
    module->spml_put_signal_nb = put_signal_nb;
#define FILL(slot, function) module->spml_##slot = (__typeof__(module->spml_##slot)) (void (*)(void)) function;
#define MUTE(slot) FILL(slot, lacking_and_mute) FILL(slot##_vector, lacking_and_mute)
#define TEAM(slot) FILL(team_##slot, lacking)
    MUTE(wait_until_all) MUTE(wait_until_any) MUTE(wait_until_some) MUTE(test_all) MUTE(test_any) MUTE(test_some)
    TEAM(sync) TEAM(my_pe) TEAM(n_pes) TEAM(get_config) TEAM(translate_pe) TEAM(split_strided) TEAM(split_2d) TEAM(destroy)
    TEAM(get) TEAM(create_ctx) TEAM(alltoall) TEAM(alltoalls) TEAM(broadcast) TEAM(collect) TEAM(fcollect) TEAM(reduce)
}
