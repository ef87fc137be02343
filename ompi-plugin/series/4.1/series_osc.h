/* What osc/uct needs of Open MPI 4.1. */
#pragma once

#include "osc/osc.h"

/* 4.1 has no class for a rank that has failed. */
#define SERIES_OSC_VERSION OMPI_OSC_BASE_VERSION_3_0_0
#define SERIES_ERR_PROC_FAILED MPI_ERR_OTHER

/* The alignment that a window's info asks for. */
static inline size_t series_alignment(opal_info_t *info)
{
    (void) info;
    return 1;
}
