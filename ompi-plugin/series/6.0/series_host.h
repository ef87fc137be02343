/* The series' name, and the symbols that btl/host.h looks up only in Open MPI 6.0. */
#pragma once

#include "opal_config.h"

_Static_assert(OPAL_MAJOR_VERSION == 6 && OPAL_MINOR_VERSION == 0, "these are not the headers of Open MPI 6.0");

#include "opal/mca/accelerator/base/base.h"
#include "opal/mca/pmix/pmix-internal.h"

#define SERIES "6.0"
#define SERIES_SYMBOLS(X)                                                                          \
    X(PMIx_Put) X(PMIx_Get) X(PMIx_Log) X(opal_pmix_convert_jobid) X(opal_accelerator)             \
    X(opal_accelerator_base_selected_component)
