/* mca_spml_base_test makes no progress, so a loop of shmem_test can wait for ever for a put that this PE
 * has to receive.
 * Versions: 4.1 and 5.0.
 * Test: test_without_the_helper_every_wait_makes_progress in tests/mpi/test_openshmem.py. */
#pragma once

#include "spml/spml.h"

static inline int test_with_progress(void *address, int comparison, void *value, int type, int *holds)
{
    int status = host.mca_spml_base_test(address, comparison, value, type, holds);
    if (!*holds) {
        host.opal_progress();
    }
    return status;
}
