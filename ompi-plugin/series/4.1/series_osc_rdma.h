/* The part of compat/osc_rdma.c that depends on Open MPI 4.1. */
#pragma once

#include "ompi_config.h"

#include "ompi/mca/osc/osc.h"
#include "ompi/win/win.h"

#include "btl/host.h"

/* Creates a window whose compare-and-swap takes the accumulate lock. osc/rdma skips that lock under the
 * info key acc_single_intrinsic, and under both valid values of accumulate_ops. So the key is turned off
 * in a copy of `info`, and accumulate_ops gets a value that is neither. */
static inline int series_select_with_locked_cswap(ompi_osc_base_component_select_fn_t osc_select, ompi_win_t *window,
                                                  void **base, size_t size, int unit, struct ompi_communicator_t *comm,
                                                  struct opal_info_t *info, int flavor, int *model)
{
    opal_info_t own = {0}, *copy = &own;
    ((opal_object_t *) copy)->obj_class = host.opal_info_t_class;
    opal_obj_run_constructors((opal_object_t *) copy);
    host.opal_info_dup(info, &copy);
    host.opal_info_set(copy, "acc_single_intrinsic", "false");
    int status = osc_select(window, base, size, unit, comm, copy, flavor, model);
    opal_obj_run_destructors((opal_object_t *) copy);
    window->w_acc_ops = OMPI_WIN_ACCUMULATE_OPS_SAME_OP + 1;
    return status;
}
