/* The part of compat/osc_rdma.c that depends on Open MPI 5.0. */
#pragma once

#include "ompi_config.h"

#include "ompi/mca/osc/osc.h"
#include "ompi/win/win.h"

/* No release of this series needs the lock, so the window is created as usual. */
static inline int series_select_with_locked_cswap(ompi_osc_base_component_select_fn_t osc_select, ompi_win_t *window,
                                                  void **base, size_t size, series_unit unit, struct ompi_communicator_t *comm,
                                                  struct opal_info_t *info, int flavor, int *model)
{
    return osc_select(window, base, size, unit, comm, info, flavor, model);
}
