/* The groups of Open MPI 5.0. */
#pragma once

#include "ompi/group/group.h"

/* A process, or the placeholder for one. */
static inline ompi_proc_t *series_member(ompi_group_t *group, int rank)
{
    return ompi_group_get_proc_ptr_raw(group, rank);
}
