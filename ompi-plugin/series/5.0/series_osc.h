/* What osc/uct needs of Open MPI 5.0. */
#pragma once

#include "osc/osc.h"

#include "ompi/mca/osc/base/base.h"

#define SERIES_OSC_VERSION OMPI_OSC_BASE_VERSION_3_0_0
#define SERIES_ERR_PROC_FAILED MPI_ERR_PROC_FAILED

/* The alignment that a window's info asks for. */
static inline size_t series_alignment(opal_info_t *info)
{
    __typeof__(ompi_osc_base_set_memory_alignment) *read = host_need("ompi_osc_base_set_memory_alignment");
    size_t alignment = 1;
    read(info, &alignment);
    return alignment;
}
