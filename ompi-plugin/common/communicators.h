/* The fields of a communicator from its groups on moved between releases of 5.0, and move with fault tolerance. */
#pragma once

#include "ompi_config.h"

#include "ompi/communicator/communicator.h"

#include <stddef.h>

/* How far they lie from where our headers have them. The groups are the first two words in a row that MPI_COMM_NULL
 * points to MPI_GROUP_NULL. False if there are none. */
static inline bool communicator_shift(const ompi_predefined_communicator_t *null_comm, const void *null_group, ptrdiff_t *shift)
{
    const void *const *words = (const void *const *) null_comm;
    for (size_t i = 1; i < sizeof *null_comm / sizeof *words; i++) {
        if (words[i - 1] == null_group && words[i] == null_group) {
            *shift = (ptrdiff_t) (i * sizeof *words) - (ptrdiff_t) offsetof(ompi_communicator_t, c_remote_group);
            return true;
        }
    }
    return false;
}

/* Such a field of `comm`. */
#define SHIFTED(comm, field, shift)                                                                \
    (*(__typeof__(((ompi_communicator_t *) 0)->field) *) ((char *) (comm) + offsetof(ompi_communicator_t, field) + (shift)))
