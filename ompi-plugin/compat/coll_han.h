/* coll/han falls back by making the same call again on the communicator. With coll/uct stacked above it,
 * the two would pass a collective to each other for ever, so coll/uct steps aside.
 * Versions: 4.1.
 * Test: test_it_steps_aside_for_the_han_of_4_1 in tests/mpi/test_collectives.py. */
#pragma once

#include "coll/coll.h"
#include "series_coll.h"

#include <string.h>

static inline bool han_is_below(int our_priority)
{
    const int *han = SERIES_HAN_REENTERS ? mpi_parameter("coll", "han", "priority") : NULL;
    return han && *han > 0 && *han <= our_priority;
}

/* coll/han cuts a broadcast into segments by each rank's own datatype, and so garbles one whose ranks use different
 * types. It gets none from us, whatever our limits are.
 * Versions: 5.0.
 * Test: test_han_gets_no_broadcast in tests/mpi/test_collectives.py. */
static inline bool is_han(const mca_coll_base_module_t *module)
{
    return strstr(module->super.obj_class->cls_name, "coll_han_");
}
