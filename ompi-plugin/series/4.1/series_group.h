/* The groups of Open MPI 4.1. */
#pragma once

#include "ompi/group/group.h"

#include "common/host_symbols.h"

/* A process, or the placeholder for one. */
static inline ompi_proc_t *series_member(ompi_group_t *group, int rank)
{
    static __typeof__(ompi_group_get_proc_ptr_raw) *member;
    member = member ? member : host_need("ompi_group_get_proc_ptr_raw");
    return member(group, rank);
}
