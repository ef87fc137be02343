/* The spml functions that Open MPI 5.0 adds for OpenSHMEM 1.5. */
#pragma once

#include "spml/spml.h"

#include "team_collectives.h"
#include "teams.h"
#include "vector_waits.h"

static bool is_signal_add(int op)
{
    if (op != SHMEM_SIGNAL_ADD && op != SHMEM_SIGNAL_SET) {
        refuse("shmem_put_signal", "the operation %d is neither SHMEM_SIGNAL_SET nor SHMEM_SIGNAL_ADD", op);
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

static inline void series_fill_spml(mca_spml_base_module_t *module)
{
    module->spml_put_signal = put_signal;
    module->spml_put_signal_nb = put_signal_nb;
    /* The casts are needed because all of these returned an int in the first releases of 5.0. */
#define FILL(slot) module->spml_##slot = (__typeof__(module->spml_##slot)) (void (*)(void)) slot;
#define FILL_BOTH(slot) FILL(slot) FILL(slot##_vector)
    FILL_BOTH(wait_until_all) FILL_BOTH(wait_until_any) FILL_BOTH(wait_until_some) FILL_BOTH(test_all) FILL_BOTH(test_any) FILL_BOTH(test_some)
#define TEAM(slot) module->spml_team_##slot = team_##slot;
    TEAM(sync) TEAM(my_pe) TEAM(n_pes) TEAM(get_config) TEAM(translate_pe) TEAM(split_strided) TEAM(split_2d) TEAM(destroy)
    TEAM(get) TEAM(create_ctx) TEAM(alltoall) TEAM(alltoalls) TEAM(broadcast) TEAM(collect) TEAM(fcollect) TEAM(reduce)
    types_bind();
    start_world_team();
}
