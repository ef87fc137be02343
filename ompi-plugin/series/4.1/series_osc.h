/* What osc/uct needs of Open MPI 4.1. */
#pragma once

#include "osc/osc.h"

/* 4.1 has no class for a rank that has failed. */
#define SERIES_ERR_PROC_FAILED MPI_ERR_OTHER

/* A process, or the placeholder for one. */
static inline ompi_proc_t *series_member(ompi_group_t *group, int rank)
{
    static __typeof__(ompi_group_get_proc_ptr_raw) *member;
    member = member ? member : host_need("ompi_group_get_proc_ptr_raw");
    return member(group, rank);
}

/* The alignment that a window's info asks for. */
static inline size_t series_alignment(opal_info_t *info)
{
    (void) info;
    return 1;
}
