/* coll/han falls back by making the same call again on the communicator. With coll/uct stacked above it,
 * the two would pass a collective to each other for ever, so that order is refused.
 * Versions: 4.1.
 * Test: test_the_han_of_4_1_is_refused_underneath in tests/mpi/test_collectives.py. */
#pragma once

#include "coll/coll.h"
#include "series_coll.h"

static inline void refuse_han_below(int our_priority)
{
    const int *han = SERIES_HAN_REENTERS ? mpi_parameter("coll", "han", "priority") : NULL;
    if (han && *han > 0 && *han <= our_priority) {
        host_refuse("coll/uct cannot run above the coll/han of Open MPI 4.1. Set coll_han_priority to 0, or above coll_uct_priority.");
    }
}
